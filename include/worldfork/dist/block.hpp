#pragma once

#include <functional>
#include <span>

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// The distribution of a vector, given by the user's own code. Its density need not be normalised.
///
/// Give `log_density` and `gradient`, or `value_and_gradient`; particle methods need no gradient.
/// They need `sample` and `sample_log_density` instead, and weight each draw by the ratio of the
/// two densities. Every callback works on the vector as the model sees it, is called only inside
/// the bounds, and must be pure.
struct Block {
  using Value = Expr;
  using Vector = std::span<const double>;

  std::size_t size = 0;
  std::function<double(Vector x)> log_density{};
  std::function<void(Vector x, std::span<double> gradient)> gradient{};
  std::function<double(Vector x, std::span<double> gradient)> value_and_gradient{};
  std::function<void(Rng& rng, std::span<double> x)> sample{};
  std::function<double(Vector x)> sample_log_density{};  ///< Normalised.
  Array low = -kInfinity;                                ///< One bound for all, or one each.
  Array high = kInfinity;
  bool concurrent = true;  ///< Whether several threads may run the callbacks at once.

  Law law() const;
};

bool is_block(const Law& law);

}  // namespace worldfork

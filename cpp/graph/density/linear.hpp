// Arrays that are linear, with data for coefficients, in a few values that depend on θ.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/flat.hpp"

namespace worldfork::joint {

/// Row i is offset[i] + Σ dense coefficient[i] value + Σ sparse coefficient[i] value[index[i]].
/// The offset and the coefficients are concrete, with one element or one for each row.
struct Linear {
  struct Term {
    Expr coefficient;
    Expr value;
    flat::Indices index;
  };

  /// Takes `x` apart. With `uses`, a part that has other users is left whole.
  static Linear of(const Expr& x, std::span<const std::uint32_t> uses = {});
  /// The array again, with its dense terms as one product.
  Expr value() const;

  std::size_t rows = 0;
  Expr offset = 0.0;
  std::vector<Term> dense;
  std::vector<Term> sparse;
};

/// Σ weights[i] x[i]² from sufficient statistics, if they are much fewer than the rows. The weights
/// are concrete and positive.
std::optional<Expr> sum_of_squares(const Expr& x, const Expr& weights);

}  // namespace worldfork::joint

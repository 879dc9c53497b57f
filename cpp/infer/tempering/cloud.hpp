#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace worldfork::tempering {

/// Vectors, with the two terms of a path at each. ℓ is -inf where either is not finite.
struct Cloud {
  std::size_t dimension = 0;
  std::vector<double> theta{}, base{}, log_likelihood{};

  std::size_t size() const { return base.size(); }
  void resize(std::size_t rows) {
    theta.resize(rows * dimension);
    base.resize(rows);
    log_likelihood.resize(rows);
  }
  /// Row `to` becomes row `from` of `source`.
  void copy(std::size_t to, const Cloud& source, std::size_t from) {
    for (std::size_t j = 0; j < dimension; ++j)
      theta[to * dimension + j] = source.theta[from * dimension + j];
    base[to] = source.base[from];
    log_likelihood[to] = source.log_likelihood[from];
  }
};

inline double squared_norm(const double* x, std::size_t size) {
  return std::inner_product(x, x + size, x, 0.0);
}

/// log (exp a + exp b)
inline double log_add(double a, double b) {
  constexpr double kBeyondRounding = 37;
  const double top = std::max(a, b), gap = std::abs(a - b);
  return gap < kBeyondRounding ? top + std::log(1 + std::exp(-gap)) : top;
}

}  // namespace worldfork::tempering

#pragma once

#include <span>
#include <vector>

#include "infer/tempering/rows.hpp"
#include "worldfork/expr/array.hpp"

namespace worldfork::tempering {

/// A mean, and a factor L of a covariance L Lᵀ that is always positive definite.
class Ellipsoid {
 public:
  /// The unit sphere.
  explicit Ellipsoid(std::size_t dimension);
  /// Fits rows of θ; those of zero weight may hold anything. Where they have no spread, or no
  /// weight at all, it takes `earlier`'s.
  Ellipsoid(std::span<const double> theta, std::span<const double> weights,
            const Ellipsoid& earlier);

  std::span<const double> mean() const { return mean_; }
  std::span<const double> sd() const { return sd_; }
  /// log det L
  double log_volume() const;
  /// L z
  void colour(const double* z, double* out) const { apply(transposed_, Filled::Upper, z, out); }
  /// Lᵀ g
  void pull_back(const double* g, double* out) const { apply(factor_, Filled::Lower, g, out); }
  /// L⁻¹ x
  void whiten(const double* x, double* out) const {
    apply(inverse_transposed_, Filled::Upper, x, out);
  }

 private:
  void fit_correlation(std::span<const double> centred, std::span<const double> weights,
                       double effective_size);
  /// The matrices are whole, or their diagonals.
  void apply(const Array& matrix, Filled filled, const double* x, double* out) const {
    const std::size_t d = mean_.size();
    if (dense_) return kernels_->combine(x, matrix.data(), d, d, filled, out);
    for (std::size_t i = 0; i < d; ++i) out[i] = matrix[i] * x[i];
  }

  const RowKernels* kernels_ = &row_kernels();
  std::vector<double> mean_, sd_;
  bool dense_ = false;
  Array factor_, transposed_, inverse_transposed_;
};

}  // namespace worldfork::tempering

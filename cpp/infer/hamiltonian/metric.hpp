#pragma once

#include <span>
#include <vector>

#include "infer/hamiltonian/rows.hpp"
#include "worldfork/infer/chain_state.hpp"

namespace worldfork::hamiltonian {

/// A covariance in coordinates that have been divided by a scale: `variances` along orthonormal
/// `directions`, and `bulk` along every other direction.
struct Spectrum {
  Rows directions;
  std::vector<double> variances;
  double bulk = 1;
};

/// An inverse mass matrix, held as the factor that `MetricView` describes.
class Metric {
 public:
  /// Diagonal: `scale` holds the square roots of the inverse masses.
  explicit Metric(std::span<const double> scale);
  /// The covariance `spectrum` in a form of the given kind. `Auto` takes the form and rank with
  /// the least expected cost for an effective draw, given the nanoseconds of one gradient.
  static Metric fit(std::span<const double> scale, const Spectrum& spectrum, MetricKind kind,
                    double gradient_cost);
  /// From what `save` put under this prefix.
  static Metric saved(const Tuning& tuning, const Address& prefix, std::size_t dimension);
  void save(Tuning& tuning, const Address& prefix) const;

  MetricKind kind() const { return kind_; }
  /// How many directions differ from the diagonal metric.
  std::size_t rank() const { return rows_.count(); }
  /// Half the log determinant, of a metric that was fitted.
  double log_volume() const;
  /// The root of entry (i, i): the typical speed of coordinate `i`.
  double speed(std::size_t i) const;
  /// Roughly the nanoseconds of one leapfrog step, without its gradient.
  double step_cost() const;
  MetricView view() const { return {kind_, scale_[0], rows_[0], gains_.data(), rank()}; }

 private:
  std::size_t dimension_;
  MetricKind kind_ = MetricKind::Diagonal;
  Rows scale_;
  Rows rows_;
  std::vector<double> gains_;
  double log_stretch_ = 0;  ///< The log determinant of A.
};

}  // namespace worldfork::hamiltonian

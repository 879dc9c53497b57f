#pragma once

#include <span>
#include <vector>

#include "infer/hamiltonian/estimator.hpp"
#include "infer/hamiltonian/metric.hpp"
#include "infer/hamiltonian/schedule.hpp"

namespace worldfork::hamiltonian {

/// Learns a metric from one chain's warm-up.
class MetricAdaptation {
 public:
  /// What a draw did to the metric. After a `Jump`, as the last fit is, the step size starts anew.
  enum class Change { None, Drift, Jump };

  /// `gradient` is the one at the chain's start, and `gradient_cost` is as `Density::cost`.
  MetricAdaptation(const HamiltonianSettings& settings, std::span<const double> gradient,
                   double gradient_cost);

  /// Takes each draw in turn, with the leapfrog steps that led to it.
  Change observe(const double* position, const double* gradient, std::size_t steps);
  const Metric& metric() const { return metric_; }
  /// In place of a warm-up.
  void fix(Metric metric) { metric_ = std::move(metric); }
  /// The time in which the slowest coordinate moves by its standard deviation: one if the metric
  /// whitens the target. It is zero until the last fit, and under Stan's schedule.
  double slowest_time() const { return slowest_time_; }
  /// False if the metric stays the identity.
  bool fits() const { return !windows_.empty(); }

 private:
  Change refit_stan(std::size_t length);
  Change refit_fisher(std::size_t length, bool last);
  void find_slowest_time();
  std::size_t affordable_draws(std::size_t length, bool last) const;

  MetricKind kind_;
  Schedule schedule_;
  double gradient_cost_;
  std::vector<Window> windows_;
  std::vector<double> scale_;
  Metric metric_;
  ScaleEstimator estimator_;
  History history_;

  std::size_t seen_ = 0;
  std::size_t window_ = 0;
  double work_ = 0;  ///< Modelled nanoseconds of all leapfrog steps.
  double work_at_spectrum_ = 0;
  double slowest_time_ = 0;
  std::size_t spectrum_draws_ = 0;  ///< In the latest estimate of correlations.
};

}  // namespace worldfork::hamiltonian

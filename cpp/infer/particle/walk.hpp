// Gaussian steps in the unconstrained coordinates of the parameters.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worldfork/expr/expr.hpp"
#include "worldfork/infer/chain_state.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork::particle {

class Walk {
 public:
  /// Independent steps of this standard deviation.
  Walk(std::size_t dimension, double step_size);
  explicit Walk(Array factor) : factor_(std::move(factor)) {}

  const Array& factor() const { return factor_; }

  /// Takes the steps that suit a Gaussian target of this covariance (Roberts, Gelman and Gilks
  /// 1997), with its correlations shrunk by a share. A singular one changes nothing.
  void fit(const Expr& covariance, double shrinkage);
  std::vector<double> step(std::vector<double> theta, Rng& rng, double scale = 1) const;
  void save(Tuning& tuning) const;
  void restore(const Tuning& tuning);

 private:
  Array factor_;  // the lower Cholesky factor of the steps' covariance
};

/// Adaptive Metropolis with a global scale (Andrieu and Thoms 2008, algorithm 4), for a target that
/// is only estimated. A chain sticks at a lucky estimate however short its steps are, so a proposal
/// is judged against a fresh estimate, and only accepted moves count towards the covariance.
/// Tuning opens with steps along one coordinate at a time, which find each one's order of
/// magnitude. A few go on to its end, and open up a direction that the covariance has lost.
class AdaptiveWalk {
 public:
  /// `warmup` is how many filters the tuning may take.
  AdaptiveWalk(std::size_t dimension, double step_size, std::size_t warmup);

  std::vector<double> step(std::vector<double> theta, Rng& rng, bool tuning) const;
  /// Takes the log ratio of a proposal's estimate to a fresh one at the current point.
  void tune_scale(double log_ratio);
  void visit(std::span<const double> theta);
  /// What the steps after tuning need.
  void save(Tuning& tuning) const;
  void restore(const Tuning& tuning);

 private:
  bool opening() const { return probes_ < opening_probes_; }
  bool probing() const;
  void probe(double acceptance);

  Walk walk_;
  std::vector<double> sizes_;  // of the steps along single coordinates
  std::size_t proposals_ = 0, probes_ = 0, opening_probes_;
  Expr mean_, covariance_;
  double log_scale_ = 0;
  double joint_steps_ = 0, visits_ = 0;
};

/// Refuses more coordinates than the matrices of a walk have room for in `memory` bytes.
void check_coordinates(std::size_t dimension, std::size_t memory);
/// Of a walk that is given none.
constexpr double kFirstStepSize = 0.1;
/// Refuses a step size that is not positive and finite.
void check_step_size(const std::optional<double>& step_size);

}  // namespace worldfork::particle

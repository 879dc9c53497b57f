#pragma once

#include <span>

#include "infer/hamiltonian/adaptation.hpp"
#include "infer/hamiltonian/step_size.hpp"
#include "infer/hamiltonian/trajectory.hpp"
#include "worldfork/random/key.hpp"

namespace worldfork::hamiltonian {

/// A position with its finite log density and gradient.
struct State {
  std::span<const double> position;
  double log_density;
  std::span<const double> gradient;
};

/// What one transition did.
struct Transition {
  double log_density;
  double energy;
  double acceptance;
  double step_size;
  std::uint32_t steps;
  std::uint8_t depth;
  bool diverged;
  bool exhausted;
};

/// Throws the `Option` error for settings that are invalid or would be ignored.
void check(const HamiltonianSettings& settings);

/// One chain of NUTS or plain HMC, warm-up included. It never calls a density: it asks for one
/// gradient at a time, so that a driver can answer several chains at once. Every `request` and
/// `gradient` needs `kPadding` elements of room after it. After warm-up nothing is allocated.
///
/// A transition is `begin`, then `answer` until that returns true. Its random numbers come from the
/// key and its index alone.
class Chain {
 public:
  Chain(const HamiltonianSettings& settings, const State& start, double gradient_cost, Key key);
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  /// Between transitions: continues from another state, as after a Gibbs move of other sites.
  void move_to(const State& state);
  /// Between transitions: the next ones take their random numbers from this key.
  void rekey(Key key) { key_ = key; }
  /// Between transitions: tunes no more, even if it has made fewer than its warm-up.
  void end_warmup();
  /// Takes the state and tuning of a chain that has made as many transitions, but not its key.
  void follow(const Chain& other);

  /// Puts under `prefix` its count of transitions, and the tuning that `end_warmup` would leave.
  void save(Tuning& tuning, const Address& prefix = {}) const;
  static bool is_saved(const Tuning& tuning, const Address& prefix);
  /// Of a new chain: takes what `save` gave, and tunes no more.
  void restore(const Tuning& tuning, const Address& prefix = {});
  Key key() const { return key_; }

  /// Writes the first position whose gradient is needed.
  void begin(double* request);
  /// Returns true when the transition is complete; otherwise writes the next request.
  bool answer(double log_density, const double* gradient, double* request) {
    Trajectory* const own = trajectory();
    kernels_.arrive(&own, 1, &log_density, gradient);
    return advance(request);
  }
  /// Several chains answer sooner if their trajectories `arrive` together, and then each advances.
  Trajectory* trajectory() { return &trajectory_; }
  bool advance(double* request) {
    return kernels_.advance(trajectory_, request) && conclude(request);
  }
  /// Within a transition: the latest request.
  std::span<const double> request() const {
    return {trajectory_.points[trajectory_.pending].position, trajectory_.dimension};
  }

  std::size_t transitions() const { return transitions_; }
  std::size_t leapfrogs() const { return leapfrogs_; }
  const Transition& last_transition() const { return last_; }
  /// Between transitions.
  std::span<const double> position() const { return {state().position, trajectory_.dimension}; }
  double step_size() const { return step_size_; }
  const Metric& metric() const { return adaptation_.metric(); }
  MetricKind metric_kind() const { return adaptation_.fits() ? metric().kind() : MetricKind::Unit; }

 private:
  const Point& state() const { return trajectory_.points[trajectory_.draw]; }
  bool conclude(double* request);
  void continue_search();
  void adapt();
  void heed_divergence();
  void heed_shape();
  int least_depth() const;
  double final_step_size() const;

  HamiltonianSettings settings_;
  Key key_;
  const TrajectoryKernels& kernels_;
  Rows memory_;
  Trajectory trajectory_{};
  Transition last_{};
  std::size_t transitions_ = 0;
  std::size_t leapfrogs_ = 0;

  MetricAdaptation adaptation_;
  double step_size_;
  double target_accept_;
  int min_depth_ = 0;
  DualAveraging averaging_;
  std::optional<StepSearch> search_;
  int state_before_search_ = 0;
};

}  // namespace worldfork::hamiltonian

#pragma once

#include <optional>
#include <vector>

#include "infer/moves/chart.hpp"

namespace worldfork::markov {

/// The single-site updates, each on every unit of a patch at once. A kernel chooses among them.
class Updates : public Update {
 public:
  explicit Updates(Mover& mover) : mover_(mover), name_(mover.enrol()) {}

 protected:
  void from_prior(Patch& patch, Chance& chance);
  /// Gaussian steps on one coordinate after another. With no `scale` they are tuned.
  void walk(Patch& patch, Chance& chance, std::optional<double> scale);
  /// A symmetric step on whole numbers, or a transfer between two counts.
  void hop(Patch& patch, Chance& chance);
  /// The most values that a unit can take, or infinity. It fills in the bounds.
  static double support_size(Patch& patch);
  /// After `support_size`.
  void enumerate(Patch& patch, Chance& chance, std::size_t values);
  void slice(Patch& patch, Chance& chance, std::optional<double> width);
  void from_conditional(Patch& patch, Chance& chance);

  Mover& mover_;

 private:
  /// Tests each unit's proposed value, with `corrections_` as the proposal's share of the ratio,
  /// where it then leaves the whole ratio. Needs, and keeps, the current scores.
  void metropolis(Patch& patch, Chance& chance);
  void draw_scripted(Patch& patch, Chance& chance);
  void slice_along(Patch& patch, Chance& chance, std::size_t coordinate,
                   std::optional<double> width);
  /// Points `patch.steps` at `each` step sizes for every unit.
  void find_steps(Patch& patch, std::size_t each);
  static StepSize step_of(const Patch& patch, std::size_t unit, std::size_t coordinate) {
    return StepSize(patch.steps[unit] + coordinate * StepSize::kNumbers);
  }

  struct Interval {
    double theta, level, left, right, trial, log_jacobian;
    int left_steps, right_steps, balance;
    enum { Left, Right, Shrink, Done } phase;
  };

  Address name_;
  Chart chart_;
  std::vector<double> corrections_;
  std::vector<double> table_;
  std::vector<double> weights_;
  std::vector<Interval> intervals_;
  struct Steps {
    std::vector<double>* own = nullptr;
    std::vector<double>* family = nullptr;
    std::size_t size = 0;
  };
  std::vector<Steps> steps_;  // by latent
};

}  // namespace worldfork::markov

// Explains, slowly, what happened to one lane: its stage is run again with every value exposed.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/lanes/machine.hpp"
#include "graph/lanes/plan.hpp"

namespace worldfork::lanes {

/// One lane at the start of one stage.
class Incident {
 public:
  /// Takes note of lane `lane` of a job that ran `routine`.
  void record(std::size_t stage, const StageCode& routine, const Job& job, std::size_t lane);
  /// The site at which the lane lost its weight; empty if nothing was recorded.
  std::string zero_weight(Plan& plan) const;
  /// Throws the error of the site at which its weight became NaN or +inf.
  [[noreturn]] void raise(Plan& plan) const;

 private:
  Lowered replay(Plan& plan) const;

  std::size_t stage_ = 0;
  std::shared_ptr<const StageCode> routine_;
  NoiseWindow noise_;
  std::vector<double> inputs_;  // end to end
};

}  // namespace worldfork::lanes

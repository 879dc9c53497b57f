// Solves an ODE in all the lanes of a tile at once.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/lanes/machine.hpp"

namespace worldfork::lanes {

class TileSolver {
 public:
  /// Null unless `function` is an `odeint` whose slope calls nothing.
  static std::shared_ptr<const TileSolver> of(const Function& function,
                                              std::span<const Place> operands);

  /// Writes the function's value in `lanes`, and leaves in that list those that it gave up on.
  void solve(std::span<const Source> operands, Target result, std::vector<std::uint32_t>& lanes,
             Machine& machine, Monitor* monitor) const;

 private:
  class Solve;

  Assembled attempt_;
  std::size_t state_size_ = 0, times_ = 0, most_attempts_ = 0;
};

}  // namespace worldfork::lanes

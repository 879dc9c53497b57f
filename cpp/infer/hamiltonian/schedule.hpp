#pragma once

#include <vector>

#include "worldfork/infer/hamiltonian_settings.hpp"

namespace worldfork::hamiltonian {

inline constexpr std::size_t kShortestMetricWarmup = 20;

/// After `end` transitions the metric is refitted to the draws from `begin` on.
struct Window {
  std::size_t begin;
  std::size_t end;

  bool operator==(const Window&) const = default;
};

/// In order. Each but the first begins where the first does or where an earlier one ends. The rest
/// of the warm-up tunes the step size alone.
std::vector<Window> metric_windows(Schedule schedule, std::size_t warmup);

/// The deepest tree for transition `index`. While the metric is still a guess, a draw is worth more
/// than a long trajectory.
int depth_limit(const HamiltonianSettings& settings, std::size_t index);

}  // namespace worldfork::hamiltonian

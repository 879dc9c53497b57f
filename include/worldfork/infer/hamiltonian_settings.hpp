#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace worldfork {

/// The form of the inverse mass matrix.
enum class MetricKind : std::uint8_t {
  Auto,  ///< Whichever of the next three promises most effective draws for its cost.
  Diagonal,
  LowRank,
  Dense,
  Unit,  ///< The identity, never adapted.
};

/// When the metric is refitted during warm-up, and from what.
enum class Schedule : std::uint8_t {
  Overlapping,  ///< Often, on overlapping windows, from draws and gradients.
  Stan,         ///< On windows that double, from draws alone.
};

/// How one chain moves and tunes itself.
struct HamiltonianSettings {
  static constexpr int kDeepestTree = 30;

  std::size_t warmup = 1000;
  std::size_t steps = 0;  ///< Leapfrog steps in each transition of plain HMC; zero for NUTS.
  int max_depth = 10;
  /// By default 0.8, and higher where warm-up meets divergences or a far from Gaussian shape.
  std::optional<double> target_accept;
  std::optional<double> step_size;  ///< Fixed, where given.
  MetricKind metric = MetricKind::Auto;
  Schedule schedule = Schedule::Overlapping;
};

}  // namespace worldfork

#pragma once

#include <vector>

#include "infer/hamiltonian/start.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::pathfinder {

struct Settings {
  std::size_t draws;       ///< From each path.
  std::size_t history;     ///< Pairs of a step and its change of gradient.
  std::size_t iterations;  ///< At most, on each path.
  /// Only the end of a path is scored. A wide Gaussian on the way may draw where an ODE is stiff.
  bool only_ends = false;
};

/// Draws from an equal mixture of the paths' best Gaussians.
struct Pool {
  Array theta;       ///< A row for each draw.
  Array log_target;  ///< May be NaN.
  Array log_proposal;
  std::vector<double> elbos;  ///< By path; -inf for one that found no Gaussian and gave no draws.
  std::vector<double> iterations;
};

/// Runs a path for each start, whose other latents begin at random.
Pool explore(Density& density, std::span<const SiteValues> starts, const Settings& settings,
             Key key, Monitor& monitor);
/// Runs one path. It may give no draws.
Pool explore_from(Density& density, const hamiltonian::Start& start, const Settings& settings,
                  Key key, Monitor& monitor);

}  // namespace worldfork::pathfinder

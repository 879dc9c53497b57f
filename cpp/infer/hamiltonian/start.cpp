// Starts are uniform on (-2, 2) in every unconstrained coordinate, as in Stan. After a few
// failures, tries take turns with draws from the prior and with narrower and wider boxes, which
// reach supports that the first box misses.
#include "infer/hamiltonian/start.hpp"

#include <algorithm>
#include <cmath>

#include "worldfork/core/error.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork::hamiltonian {
namespace {

constexpr int kPlainTries = 20;
constexpr int kTries = 400;

void propose(Density& density, int attempt, Key key, std::span<double> position) {
  const int turn = attempt < kPlainTries ? 0 : attempt % 4;
  if (turn == 1 && density.draw_reference(key, position)) return;
  Rng rng(key);
  const double radius = turn == 0 ? 2 : 2 * std::pow(turn == 2 ? 0.01 : 1000, rng.uniform());
  for (double& coordinate : position) coordinate = radius * (2 * rng.uniform() - 1);
}

}  // namespace

Start find_start(Density& density, const SiteValues& given, Key key, Monitor& monitor) {
  Start start{std::vector<double>(density.dimension()), 0,
              std::vector<double>(density.dimension())};
  const auto finite = [](double x) { return std::isfinite(x); };
  std::vector<double> first;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    propose(density, attempt, key.split(attempt), start.position);
    if (!given.empty()) density.assign(given, start.position);
    if (attempt == 0) first = start.position;
    density.gradient(start.position, {&start.log_density, 1}, start.gradient);
    if (finite(start.log_density) && std::ranges::all_of(start.gradient, finite) &&
        std::ranges::all_of(start.position, finite)) {
      return start;
    }
    monitor.poll(static_cast<std::size_t>(20 * density.cost()));
  }
  fail(Cause::Numerical, "no start with a finite log density and gradient was found in ", kTries,
       " tries. At the first, ", density.diagnose(first),
       ". Check that the data lie in that site's support, or give a start with init=");
}

Start saved_start(Density& density, const ChainState& state) {
  const auto position = saved_numbers(state.tuning, {"position"}, density.dimension());
  Start start{{position.begin(), position.end()}, 0, std::vector<double>(position.size())};
  density.gradient(start.position, {&start.log_density, 1}, start.gradient);
  if (!std::isfinite(start.log_density))
    fail(Cause::Data, "a chain cannot go on from where it stood: ", density.diagnose(position));
  return start;
}

}  // namespace worldfork::hamiltonian

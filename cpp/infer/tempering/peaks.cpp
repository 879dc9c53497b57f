// A narrow mode has almost no mass at a small β, whatever it has at 1, so tempering loses the few
// particles that start there (Woodard, Schmidler and Huber 2009). Its basin still shows in draws
// from the prior: a log-concave density rises from any point towards any higher one. Pathfinder
// climbs from the draws that break this rule.
#include "infer/tempering/peaks.hpp"

#include <algorithm>
#include <cmath>

#include "infer/pathfinder.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::tempering {
namespace {

constexpr std::size_t kBatch = 32, kDrawnAtOnce = 512, kMostClimbs = 6;
constexpr std::size_t kMostIterations = 60, kLongestHistory = 50;
constexpr std::size_t kFewestDraws = 256, kDrawsPerDimension = 16, kMostDraws = 2048;

bool leads_away(const double* x, const double* gradient, const Cloud& known) {
  const std::size_t d = known.dimension;
  for (std::size_t k = 0; k < known.theta.size() / d; ++k) {
    const double* const landmark = &known.theta[k * d];
    double slope = 0;
    for (std::size_t j = 0; j < d; ++j) slope += gradient[j] * (landmark[j] - x[j]);
    if (!(slope < 0 && std::isfinite(slope))) return false;
  }
  return true;
}

/// The highest few.
std::vector<hamiltonian::Start> strays(Density& density, const Cloud& known, std::size_t count,
                                       Key key, Monitor& monitor) {
  const std::size_t d = known.dimension;
  std::vector<double> theta(kDrawnAtOnce * d), heights(kBatch), gradients(kBatch * d);
  std::vector<hamiltonian::Start> found;
  for (std::size_t done = 0; done < count; done += kBatch) {
    const std::size_t first = done % kDrawnAtOnce;
    if (first == 0) {
      density.draw_references(key.split(done), theta);
      std::ranges::replace_if(theta, [](double x) { return !std::isfinite(x); }, 0);
    }
    density.gradient(std::span(theta).subspan(first * d, kBatch * d), heights, gradients);
    for (std::size_t i = 0; i < kBatch; ++i) {
      const double *x = &theta[(first + i) * d], *gradient = &gradients[i * d];
      if (std::isfinite(heights[i]) && leads_away(x, gradient, known))
        found.push_back({{x, x + d}, heights[i], {gradient, gradient + d}});
    }
    std::ranges::stable_sort(found, std::greater{}, &hamiltonian::Start::log_density);
    found.resize(std::min(found.size(), kMostClimbs));
    monitor.poll(kBatch * static_cast<std::size_t>(density.cost()));
  }
  return found;
}

}  // namespace

Ellipsoid Peak::at(double beta) const {
  const std::size_t d = draws.dimension;
  const std::vector<double> equal(draws.size(), 1);
  const Ellipsoid cold(draws.theta, equal, Ellipsoid(d));
  std::vector<double> theta = draws.theta;
  for (std::size_t i = 0; i < theta.size(); ++i)
    theta[i] = std::lerp(cold.mean()[i % d], theta[i], 1 / std::sqrt(beta));
  return {theta, equal, cold};
}

std::vector<Peak> find_peaks(Density& density, const Cloud& known, std::size_t count, Key key,
                             Monitor& monitor) {
  std::vector<hamiltonian::Start> starts;
  try {
    starts = strays(density, known, count, key.split(0), monitor);
  } catch (const Error& refusal) {
    if (refusal.cause() != Cause::Unsupported) throw;
  }
  const std::size_t d = known.dimension;
  const pathfinder::Settings settings{
      .draws = std::clamp(kDrawsPerDimension * d, kFewestDraws, kMostDraws),
      .history = std::min(d + 5, kLongestHistory),
      .iterations = kMostIterations,
      .only_ends = true};
  std::vector<Peak> peaks;
  for (std::size_t k = 0; k < starts.size(); ++k) {
    const pathfinder::Pool pool =
        pathfinder::explore_from(density, starts[k], settings, key.split(1 + k), monitor);
    if (pool.elbos[0] == -kInfinity) continue;
    const auto theta = pool.theta.elements(), heights = pool.log_target.elements();
    peaks.push_back(
        {{d, {theta.begin(), theta.end()}, {heights.begin(), heights.end()}}, pool.elbos[0]});
  }
  std::ranges::stable_sort(peaks, std::greater{}, &Peak::log_mass);
  return peaks;
}

}  // namespace worldfork::tempering

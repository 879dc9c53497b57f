// Optimal bridge sampling (Meng and Wong 1996). Its terms are bounded, so it has a finite variance
// even where q misses a tail or a mode. The error is by the delta method, over batch means.
#include "infer/tempering/bridge.hpp"

#include <array>
#include <cmath>

#include "worldfork/expr/scalar.hpp"

namespace worldfork::tempering {
namespace {

constexpr std::size_t kBatches = 25;
constexpr int kMostIterations = 50;
constexpr double kTolerance = 1e-4;

/// Of the logistic function of `sign` (x - `centre`).
struct Side {
  Side(std::span<const double> xs, double centre, double sign) {
    std::array<double, kBatches> sums{}, sizes{};
    for (std::size_t i = 0; i < xs.size(); ++i) {
      const double term = 1 / (1 + std::exp(sign * (centre - xs[i])));
      total += term;
      sums[i * kBatches / xs.size()] += term;
      ++sizes[i * kBatches / xs.size()];
    }
    for (std::size_t k = 0; k < kBatches; ++k) {
      const double error = sums[k] / total - sizes[k] / static_cast<double>(xs.size());
      relative_variance += error * error * kBatches / (kBatches - 1);
    }
  }
  double total = 0, relative_variance = 0;
};

}  // namespace

Estimate bridge(std::span<const double> at_target, std::span<const double> at_proposal,
                double guess) {
  for (int k = 0; k < kMostIterations && at_target.size() >= 2 * kBatches; ++k) {
    const Side up(at_proposal, guess, 1), down(at_target, guess, -1);
    const double step = std::log(up.total / down.total);
    if (!std::isfinite(step)) break;
    guess += step;
    if (std::abs(step) < kTolerance)
      return {guess, std::sqrt(up.relative_variance + down.relative_variance)};
  }
  return {guess, kNaN};
}

}  // namespace worldfork::tempering

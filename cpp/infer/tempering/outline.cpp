#include "infer/tempering/outline.hpp"

#include <algorithm>
#include <numbers>
#include <utility>

#include "worldfork/expr/scalar.hpp"

namespace worldfork::tempering {
namespace {

/// Each set is this many times smaller than the last, and has that share of its weight.
constexpr std::size_t kNarrowing = 3;
constexpr double kDecay = 0.6;
/// A set gets a part if log (target / first part) is this much higher there than on the whole.
constexpr double kThin = 0.7;
constexpr std::size_t kMostCompared = 128, kMostParts = 6;

/// 1 + r² / df, for the whitened distance r from the centre.
double distance(const Ellipsoid& shape, const double* x, double* scratch) {
  const std::size_t d = shape.mean().size();
  for (std::size_t j = 0; j < d; ++j) scratch[j] = x[j] - shape.mean()[j];
  shape.whiten(scratch, scratch + d);
  return 1 + squared_norm(scratch + d, d) / Outline::degrees_of_freedom(d);
}

double power_of(const Ellipsoid& shape) {
  const std::size_t d = shape.mean().size();
  return -(Outline::degrees_of_freedom(d) + static_cast<double>(d)) / 2;
}

}  // namespace

void Outline::fit(const Cloud& cloud, std::size_t first, std::span<const double> weights,
                  double beta) {
  const std::size_t d = cloud.dimension;
  const auto theta = std::span(cloud.theta).subspan(first * d, weights.size() * d);
  parts_ = {{Ellipsoid(theta, weights, parts_[0].ellipsoid)}};

  std::vector<std::pair<double, std::size_t>> ranked;  // by falling ℓ, each set before the rest
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] > 0) ranked.emplace_back(-cloud.log_likelihood[first + i], i);
  }
  std::vector<double> scratch(2 * d), rows;
  const auto excess = [&] {
    double total = 0, mass = 0;
    for (std::size_t k = 0; k < ranked.size(); k += 1 + ranked.size() / kMostCompared) {
      const auto [minus_likelihood, i] = ranked[k];
      total += weights[i] * (cloud.base[first + i] - beta * minus_likelihood -
                             log_density(&theta[i * d], scratch.data()));
      mass += weights[i];
    }
    return total / mass;
  };
  const double usual = excess();
  std::vector<Part> parts = parts_;
  while (ranked.size() / kNarrowing >= 2 * d + 4 && parts.size() < kMostParts) {
    const std::size_t count = ranked.size() / kNarrowing;
    std::ranges::nth_element(ranked, ranked.begin() + static_cast<std::ptrdiff_t>(count));
    ranked.resize(count);
    if (!(excess() > usual + kThin)) continue;
    rows.clear();
    for (const auto& [ignored, i] : ranked)
      rows.insert(rows.end(), &theta[i * d], &theta[i * d] + d);
    parts.push_back({Ellipsoid(rows, std::vector<double>(count, 1), parts.back().ellipsoid),
                     parts.back().share * kDecay});
  }
  parts_ = std::move(parts);
  added_ = false;
  normalise();
}

void Outline::add(Ellipsoid shape) {
  parts_.push_back({std::move(shape), std::exchange(added_, true) ? parts_.back().share : 1});
  normalise();
}

void Outline::normalise() {
  const std::size_t d = parts_[0].ellipsoid.mean().size();
  double total = 0;
  for (const Part& part : parts_) total += part.share;
  const double df = degrees_of_freedom(d), half = static_cast<double>(d) / 2;
  const double log_peak =
      gammaln(df / 2 + half) - gammaln(df / 2) - half * std::log(df * std::numbers::pi);
  for (Part& part : parts_)
    part.log_height = log_peak + std::log(part.share /= total) - part.ellipsoid.log_volume();
}

double Outline::log_density(const double* x, double* scratch) const {
  double total = -kInfinity;
  for (const Part& part : parts_) {
    const double fall = power_of(part.ellipsoid) * std::log(distance(part.ellipsoid, x, scratch));
    total = log_add(total, part.log_height + fall);
  }
  return total;
}

double Outline::log_ratio(const double* a, const double* b, double* scratch) const {
  if (parts_.size() > 1) return log_density(a, scratch) - log_density(b, scratch);
  const Ellipsoid& only = parts_[0].ellipsoid;
  return power_of(only) * std::log(distance(only, a, scratch) / distance(only, b, scratch));
}

}  // namespace worldfork::tempering

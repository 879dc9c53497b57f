#include "worldfork/infer/statistics.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/scalar.hpp"

namespace worldfork {
namespace {

/// The sum of weight times `term(value)`, in several running sums so that the additions overlap.
template <class Term>
double weighted_sum(std::span<const double> values, std::span<const double> weights,
                    const Term& term) {
  constexpr std::size_t kSums = 4;
  const auto part = [&](std::size_t i) {
    return weights[i] > 0 ? weights[i] * term(values[i]) : 0;
  };
  std::array<double, kSums> sums{};
  std::size_t i = 0;
  for (; i + kSums <= values.size(); i += kSums) {
    for (std::size_t k = 0; k < kSums; ++k) sums[k] += part(i + k);
  }
  for (; i < values.size(); ++i) sums[0] += part(i);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace

Moments weighted_moments(std::span<const double> values, std::span<const double> weights) {
  const double total = weighted_sum(values, weights, [](double) { return 1.0; });
  double mean = weighted_sum(values, weights, [](double x) { return x; }) / total;
  if (std::isfinite(mean)) {  // takes out the rounding, so that a constant has no spread
    mean += weighted_sum(values, weights, [mean](double x) { return x - mean; }) / total;
  }
  const auto square = [mean](double x) { return (x - mean) * (x - mean); };
  return {mean, sqrt(weighted_sum(values, weights, square) / total)};
}

void weighted_quantiles(std::span<const double> values, std::span<const double> weights,
                        std::span<const double> levels, std::span<double> result) {
  struct Entry {
    double value;
    double weight;
  };
  for (const double level : levels) {
    if (!(level >= 0 && level <= 1))
      fail(Cause::Option, "a quantile's q must be from 0 to 1, not ", level);
  }
  std::ranges::fill(result, kNaN);
  std::vector<Entry> entries;
  entries.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (weights[i] == 0) continue;
    if (std::isnan(values[i])) return;
    entries.push_back({values[i], weights[i]});
  }
  if (entries.empty()) return;
  std::ranges::sort(entries, {}, &Entry::value);
  double total = 0;
  for (Entry& entry : entries) entry.weight = total += entry.weight;
  // With equal weights a level often falls on a step, and rounding must not pick the side.
  const double slack =
      static_cast<double>(entries.size() + 4) * std::numeric_limits<double>::epsilon();
  std::ranges::transform(levels, result.begin(), [&](double level) {
    if (level == 1) return entries.back().value;
    return std::ranges::lower_bound(entries, level * total * (1 - slack), {}, &Entry::weight)
        ->value;
  });
}

}  // namespace worldfork

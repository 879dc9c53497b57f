#include "worldfork/infer/statistics.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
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

struct Entry {
  double value;
  double weight;
};

/// Equal intervals over the range of some values, in order. An empty or endless range has one.
class Bins {
 public:
  Bins(double low, double high, std::size_t values)
      : low_(low),
        size_(std::min(values / kValuesABin, kMost) + 1),
        scale_(static_cast<double>(size_ - 1) / (high - low)) {
    if (!(scale_ > 0 && std::isfinite(scale_))) size_ = 1;
  }
  std::size_t size() const { return size_; }
  std::size_t of(double value) const {
    return size_ == 1 ? 0 : static_cast<int>((value - low_) * scale_);
  }

 private:
  static constexpr std::size_t kValuesABin = 8, kMost = 4096;

  double low_;
  std::size_t size_;
  double scale_;
};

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
  for (const double level : levels) {
    if (!(level >= 0 && level <= 1))
      fail(Cause::Option, "a quantile's q must be from 0 to 1, not ", level);
  }
  std::ranges::fill(result, kNaN);
  double low = kInfinity, high = -kInfinity;
  std::size_t count = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (weights[i] == 0) continue;
    if (std::isnan(values[i])) return;
    low = std::min(low, values[i]);
    high = std::max(high, values[i]);
    ++count;
  }
  if (count == 0) return;

  // A histogram finds the bins that the levels fall in, and only their entries are sorted.
  const Bins bins(low, high, count);
  std::vector<double> up_to(bins.size());  // the weight of each bin and of those before it
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (weights[i] != 0) up_to[bins.of(values[i])] += weights[i];
  }
  std::partial_sum(up_to.begin(), up_to.end(), up_to.begin());
  // With equal weights a level often falls on a step, and rounding must not pick the side.
  const double slack = static_cast<double>(count + 4) * std::numeric_limits<double>::epsilon();
  const auto goal = [&](double level) { return level * up_to.back() * (1 - slack); };
  const auto bin_at = [&](double level) {
    return std::ranges::lower_bound(up_to, goal(level)) - up_to.begin();
  };

  std::vector<char> wanted(bins.size());
  for (const double level : levels) wanted[bin_at(level)] = 1;
  std::vector<Entry> entries;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (weights[i] != 0 && wanted[bins.of(values[i])] != 0)
      entries.push_back({values[i], weights[i]});
  }
  std::ranges::sort(entries, {}, &Entry::value);
  for (std::size_t k = 0; k < entries.size(); ++k) {
    const std::size_t bin = bins.of(entries[k].value);
    const bool first = k == 0 || bins.of(entries[k - 1].value) != bin;
    const bool last = k + 1 == entries.size() || bins.of(entries[k + 1].value) != bin;
    const double before = !first ? entries[k - 1].weight : bin > 0 ? up_to[bin - 1] : 0;
    entries[k].weight = last ? up_to[bin] : std::min(before + entries[k].weight, up_to[bin]);
  }
  std::ranges::transform(levels, result.begin(), [&](double level) {
    return level == 1 ? high
                      : std::ranges::lower_bound(entries, goal(level), {}, &Entry::weight)->value;
  });
}

}  // namespace worldfork

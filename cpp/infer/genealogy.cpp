#include "infer/genealogy.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/ranges.hpp"
#include "infer/weights_kernels.hpp"

namespace worldfork {
namespace {

constexpr std::size_t kMostFamilies = 64, kFewestFamilies = 4, kLanesPerFamily = 12;
/// Families are founded anew when they count for fewer than this many of equal size.
constexpr double kFewestEffective = 3, kLeastShareEffective = 0.125;

constexpr std::size_t kFewLanes = 256;

/// By differences of running sums: a loop for each range would be mispredicted.
void sum_short_ranges(std::span<const double> weights, std::span<const Lane> ends,
                      std::span<double> sums) {
  std::array<double, kFewLanes + 1> running;
  running[0] = 0;
  std::partial_sum(weights.begin(), weights.end(), running.begin() + 1);
  for (std::size_t k = 0; k < ends.size(); ++k)
    sums[k] = running[ends[k]] - running[k == 0 ? 0 : ends[k - 1]];
}

}  // namespace

Genealogy::Genealogy(std::size_t lanes, Executor* executor) : lanes_(lanes), executor_(executor) {}

void Genealogy::found_families() {
  const std::size_t count =
      std::min(lanes_, std::clamp(lanes_ / kLanesPerFamily, kFewestFamilies, kMostFamilies));
  family_ends_.resize(count);
  for (std::size_t k = 0; k < count; ++k)
    family_ends_[k] = static_cast<Lane>((k + 1) * lanes_ / count);
  errors_.assign(count, 0);
  masses_.resize(count);
  overlap_ = 1 / static_cast<double>(count);
}

void Genealogy::add_errors(std::span<const double> weights, double total) {
  if (lanes_ <= kFewLanes) {
    sum_short_ranges(weights, family_ends_, masses_);
  } else {
    // A block of lanes sums the families that end in it.
    for_each_range(executor_, lanes_, [&](std::size_t first, std::size_t count) {
      const auto ended = [&](std::size_t lane) -> std::size_t {
        if (lane == lanes_) return family_ends_.size();
        return std::ranges::lower_bound(family_ends_, lane) - family_ends_.begin();
      };
      const std::size_t k = first == 0 ? 0 : ended(first), end = ended(first + count);
      if (k == end) return;
      weight_kernels().range_sums(weights.data(), k == 0 ? 0 : family_ends_[k - 1],
                                  &family_ends_[k], end - k, &masses_[k]);
    });
  }
  const double gain = 1 / std::sqrt(1 - overlap_);  // the errors were made to sum to zero
  const double per_mass = gain / total, per_lane = gain / static_cast<double>(lanes_);
  Lane begin = 0;
  for (std::size_t k = 0; k < errors_.size(); ++k) {
    const Lane end = family_ends_[k];
    errors_[k] += masses_[k] * per_mass - (end - std::exchange(begin, end)) * per_lane;
  }
}

double Genealogy::open_variance() const {
  return std::inner_product(errors_.begin(), errors_.end(), errors_.begin(), 0.0);
}

void Genealogy::resample(std::span<const double> weights, double total,
                         std::span<const Lane> ends) {
  if (founder_ends_.empty()) {
    founder_ends_.resize(lanes_);
    std::iota(founder_ends_.begin(), founder_ends_.end(), 1);
    found_families();
  }
  std::size_t left = 0;
  Lane last = 0;
  for (const Lane old_end : founder_ends_) {
    const Lane end = founder_ends_[left] = ends[old_end - 1];
    left += std::exchange(last, end) != end ? 1 : 0;
  }
  founder_ends_.resize(left);

  add_errors(weights, total);
  std::uint64_t pairs = 0;
  last = 0;
  for (Lane& end : family_ends_) {
    end = end == 0 ? 0 : ends[end - 1];
    const std::uint64_t size = end - std::exchange(last, end);
    pairs += size * size;
  }
  overlap_ = static_cast<double>(pairs) / static_cast<double>(lanes_ * lanes_);
  const auto count = static_cast<double>(errors_.size());
  if (overlap_ * std::max(kFewestEffective, kLeastShareEffective * count) <= 1) return;
  closed_variance_ += open_variance();
  found_families();
}

double Genealogy::standard_error(std::span<const double> weights, double total) const {
  if (lanes_ == 1) return std::numeric_limits<double>::quiet_NaN();
  const auto lanes = static_cast<double>(lanes_);
  if (founder_ends_.empty()) {  // every lane is a family
    double squares = 0;
    for (const double weight : weights) squares += std::pow(weight / total - 1 / lanes, 2);
    return std::sqrt(squares * lanes / (lanes - 1));
  }
  Genealogy ended = *this;
  ended.add_errors(weights, total);
  return std::sqrt(closed_variance_ + ended.open_variance());
}

std::size_t Genealogy::founders(std::span<const double> weights) const {
  const auto positive = [](double weight) { return weight > 0; };
  if (founder_ends_.empty()) return std::ranges::count_if(weights, positive);
  std::size_t count = 0;
  for (Lane begin = 0; const Lane end : founder_ends_) {
    count += std::ranges::any_of(weights.subspan(begin, end - begin), positive) ? 1 : 0;
    begin = end;
  }
  return count;
}

}  // namespace worldfork

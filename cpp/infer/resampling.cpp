#include "worldfork/infer/resampling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/ranges.hpp"
#include "infer/weights_kernels.hpp"

namespace worldfork {
namespace {

/// It takes whatever offspring rounding has left over.
std::size_t last_with_weight(std::span<const double> weights) {
  std::size_t last = weights.size() - 1;
  while (last > 0 && weights[last] == 0) --last;
  return last;
}

}  // namespace

std::span<const Lane> Resampler::operator()(Resampling scheme, std::span<const double> weights,
                                            double total, std::size_t offspring, Rng& rng) {
  switch (scheme) {
    case Resampling::Systematic:
      return systematic(weights, total, offspring, rng.uniform());
    case Resampling::Stratified:
      points_.resize(offspring);
      for (double k = 0; double& point : points_) point = (k++ + rng.uniform()) / offspring;
      count_points(weights, total);
      break;
    case Resampling::Multinomial:
      count_uniforms(weights, total, offspring, rng);
      break;
    case Resampling::Residual:
      count_residual(weights, total, offspring, rng);
      break;
  }
  return ancestors(weights, offspring);
}

std::span<const Lane> Resampler::systematic(std::span<const double> weights, double total,
                                            std::size_t offspring, double offset) {
  const WeightKernels& kernels = weight_kernels();
  const auto most = static_cast<Lane>(offspring);
  const unsigned fraction_bits = std::countl_zero(most | 1U) + 19;
  const std::uint64_t one = std::uint64_t{1} << fraction_bits;
  const auto unit = static_cast<double>(one);
  const Comb comb{offspring / total * unit, fraction_bits, most};
  const std::uint64_t start = one - 1 - static_cast<std::uint64_t>(offset * unit);
  const std::size_t lanes = weights.size();
  ends_.resize(lanes);
  if (workers_for_lanes(executor_, lanes) == 1) {
    kernels.count_points(weights.data(), lanes, comb, start, ends_.data());
    return ancestors(weights, offspring);
  }

  reached_.assign(blocks_of(lanes), start);
  for_each_block(executor_, lanes, [&](std::size_t block, std::size_t first, std::size_t count) {
    if (first + count < lanes)
      reached_[block + 1] = kernels.total_share(&weights[first], count, comb.scale);
  });
  std::partial_sum(reached_.begin(), reached_.end(), reached_.begin());
  const std::size_t last = last_with_weight(weights);
  ancestors_.resize(offspring);
  for_each_block(executor_, lanes, [&](std::size_t block, std::size_t first, std::size_t count) {
    kernels.count_points(&weights[first], count, comb, reached_[block], &ends_[first]);
    for (std::size_t lane = std::max(first, last); lane < first + count; ++lane) ends_[lane] = most;
    const std::uint64_t passed = std::min<std::uint64_t>(reached_[block] >> fraction_bits, most);
    if (first <= last) spell_out(first, first + count, static_cast<Lane>(passed));
  });
  return ancestors_;
}

/// The points are sorted into as many buckets as there are points. Those below a lane's cumulative
/// weight are then all of the earlier buckets and some of the next few, with no branch to
/// mispredict.
void Resampler::count_uniforms(std::span<const double> weights, double total, std::size_t count,
                               Rng& rng) {
  // Positions are in fixed point: a bucket, then a fraction of it.
  constexpr unsigned kFractionBits = 31;
  constexpr std::size_t kFew = 4;
  const std::uint64_t end = count << kFractionBits;

  positions_.resize(2 * count + kFew);
  std::uint64_t* const drawn = positions_.data();
  std::uint64_t* const sorted = drawn + count;
  std::fill_n(sorted + count, kFew, ~std::uint64_t{0});
  weight_kernels().uniform_points(rng(), static_cast<double>(end), drawn, count);
  starts_.assign(count + 3, 0);
  Lane* const starts = starts_.data();
  for (std::size_t k = 0; k < count; ++k) ++starts[(drawn[k] >> kFractionBits) + 2];
  Lane before = 0;
  for (Lane& start : starts_) start = before += start;
  for (std::size_t k = 0; k < count; ++k)
    sorted[starts[(drawn[k] >> kFractionBits) + 1]++] = drawn[k];

  ends_.resize(weights.size());
  const double scale = count > 0 ? static_cast<double>(end) / total : 0;
  std::uint64_t reached = 0;
  for (Lane* to = ends_.data(); const double weight : weights) {
    reached += static_cast<std::int64_t>(weight * scale);
    const std::uint64_t bucket = reached >> kFractionBits;
    const Lane first = starts[bucket], last = starts[bucket + 1];
    Lane points = first;
    for (std::size_t k = 0; k < kFew; ++k) points += sorted[first + k] < reached ? 1 : 0;
    for (std::size_t k = first + kFew; k < last; ++k) points += sorted[k] < reached ? 1 : 0;
    *to++ = points;
  }
}

void Resampler::count_points(std::span<const double> weights, double total) {
  ends_.resize(weights.size());
  double reached = 0;
  Lane below = 0;
  for (std::size_t lane = 0; lane < weights.size(); ++lane) {
    reached += weights[lane];
    while (below < points_.size() && points_[below] * total < reached) ++below;
    ends_[lane] = below;
  }
}

void Resampler::count_residual(std::span<const double> weights, double total, std::size_t offspring,
                               Rng& rng) {
  const auto share = [&](std::size_t lane) { return weights[lane] * offspring / total; };
  fractions_.resize(weights.size());
  std::size_t certain = 0;
  double rest = 0;
  for (std::size_t lane = 0; lane < weights.size(); ++lane) {
    certain += static_cast<std::size_t>(share(lane));
    rest += fractions_[lane] = share(lane) - std::floor(share(lane));
  }
  count_uniforms(fractions_, rest, offspring - std::min(certain, offspring), rng);
  certain = 0;
  for (std::size_t lane = 0; lane < weights.size(); ++lane) {
    certain += static_cast<std::size_t>(share(lane));
    ends_[lane] = static_cast<Lane>(std::min(ends_[lane] + certain, offspring));
  }
}

std::span<const Lane> Resampler::ancestors(std::span<const double> weights, std::size_t offspring) {
  std::ranges::fill(std::span(ends_).subspan(last_with_weight(weights)),
                    static_cast<Lane>(offspring));
  ancestors_.resize(offspring);
  for_each_range(executor_, weights.size(), [&](std::size_t first, std::size_t count) {
    spell_out(first, first + count, first == 0 ? 0 : ends_[first - 1]);
  });
  return ancestors_;
}

/// Writes the offspring of some lanes, which begin at `start`, and touches no others.
void Resampler::spell_out(std::size_t first, std::size_t end, Lane start) {
  const Lane stop = ends_[end - 1];
  if (stop == start) return;
  while (end > first && ends_[end - 1] == stop) --end;
  // Each lane marks the slot where its offspring start; a childless one is overwritten by the next.
  Lane* const ancestors = ancestors_.data();
  const Lane* const ends = ends_.data();
  std::fill(ancestors + start, ancestors + stop, 0);
  ancestors[start] = static_cast<Lane>(first);
  for (std::size_t lane = first; lane < end; ++lane)
    ancestors[ends[lane]] = static_cast<Lane>(lane + 1);
  weight_kernels().running_max(ancestors + start, stop - start);
}

}  // namespace worldfork

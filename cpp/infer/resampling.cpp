#include "worldfork/infer/resampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "infer/weights_kernels.hpp"

namespace worldfork {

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
  ends_.resize(weights.size());
  weight_kernels().count_points(weights.data(), weights.size(), offspring / total, offset,
                                static_cast<Lane>(offspring), ends_.data());
  return ancestors(weights, offspring);
}

/// The points are sorted into as many buckets as there are points. Those below a lane's cumulative
/// weight are then all of the earlier buckets and some of the next few, with no branch to
/// mispredict.
void Resampler::count_uniforms(std::span<const double> weights, double total, std::size_t count,
                               Rng& rng) {
  constexpr Lane kFew = 4;
  const auto buckets = static_cast<double>(count);
  Rng local = rng;
  uniforms_.resize(count);
  starts_.assign(count + 3, 0);
  for (double& uniform : uniforms_) {
    uniform = local.uniform() * buckets;
    ++starts_[static_cast<Lane>(uniform) + 2];
  }
  rng = local;
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  points_.resize(count + kFew);
  std::ranges::fill(std::span(points_).last(kFew), kInfinity);
  for (const double uniform : uniforms_)
    points_[starts_[static_cast<Lane>(uniform) + 1]++] = uniform;

  ends_.resize(weights.size());
  const double scale = count > 0 ? buckets / total : 0;
  double reached = 0;
  for (std::size_t lane = 0; lane < weights.size(); ++lane) {
    reached += weights[lane] * scale;
    const Lane bucket = std::min(static_cast<Lane>(reached), static_cast<Lane>(count));
    const Lane first = starts_[bucket];
    const double* near = &points_[first];
    Lane below = first;
    for (Lane k = 0; k < kFew; ++k) below += near[k] < reached ? 1 : 0;
    for (Lane k = first + kFew; k < starts_[bucket + 1]; ++k) below += points_[k] < reached ? 1 : 0;
    ends_[lane] = below;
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
  // The last lane with weight takes whatever rounding left over.
  std::size_t last = weights.size() - 1;
  while (last > 0 && weights[last] == 0) --last;
  std::ranges::fill(std::span(ends_).subspan(last), static_cast<Lane>(offspring));
  // Each lane marks the slot where its offspring start; a childless one is overwritten by the next.
  ancestors_.assign(offspring + 1, 0);
  for (std::size_t lane = 0; lane < last; ++lane)
    ancestors_[ends_[lane]] = static_cast<Lane>(lane + 1);
  weight_kernels().running_max(ancestors_.data(), offspring);
  return {ancestors_.data(), offspring};
}

}  // namespace worldfork

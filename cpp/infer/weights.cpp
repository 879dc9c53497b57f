#include "infer/weights.hpp"

#include <limits>

#include "core/ranges.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {

WeightSums Exponentiator::operator()(std::span<const double> log_weights, std::span<double> weights,
                                     Executor* executor) {
  const WeightKernels& kernels = weight_kernels();
  const std::size_t lanes = weights.size();
  if (lanes <= 2 * kBlockLanes)
    return kernels.exponentiate(log_weights.data(), weights.data(), lanes);

  blocks_.resize(blocks_of(lanes));
  for_each_block(executor, lanes, [&](std::size_t block, std::size_t first, std::size_t count) {
    blocks_[block].log_scale = kernels.largest(&log_weights[first], count);
  });
  WeightSums sums{std::ranges::max(blocks_, {}, &WeightSums::log_scale).log_scale, 0, 0};
  if (sums.log_scale == -std::numeric_limits<double>::infinity()) return sums;
  for_each_block(executor, lanes, [&](std::size_t block, std::size_t first, std::size_t count) {
    blocks_[block] = kernels.rescale(&log_weights[first], &weights[first], count, sums.log_scale);
  });
  for (const WeightSums& block : blocks_) {
    sums.total += block.total;
    sums.squares += block.squares;
  }
  return sums;
}

void warn_if_few_effective(std::vector<std::string>& warnings, double least, std::size_t particles,
                           std::string_view cure) {
  constexpr double kFewEffective = 5;
  constexpr std::size_t kManyParticles = 100;
  if (least < kFewEffective && particles >= kManyParticles) {
    warnings.push_back(text("the effective sample size fell to ", std::round(least * 10) / 10,
                            " of ", particles,
                            " particles, so the estimates may be far off: ", cure));
  }
}

}  // namespace worldfork

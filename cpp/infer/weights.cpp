#include "infer/weights.hpp"

#include <limits>

#include "core/ranges.hpp"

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

}  // namespace worldfork

#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/dispatch.hpp"

namespace worldfork {

/// Weights on a scale where the largest is one.
struct WeightSums {
  double log_scale;  ///< The largest log weight.
  double total;
  double squares;
};

struct WeightKernels {
  /// Fills `weights`. If every log weight is -inf, so is `log_scale`, and the rest is unset.
  WeightSums (*exponentiate)(const double* log_weights, double* weights, std::size_t count);
  /// For each lane, how many of the points `offset`, `offset` + 1, ... lie below its cumulative
  /// weight times `scale`, up to `most`.
  void (*count_points)(const double* weights, std::size_t count, double scale, double offset,
                       std::uint32_t most, std::uint32_t* ends);
  /// Replaces each entry by the largest so far.
  void (*running_max)(std::uint32_t* values, std::size_t count);
  /// The sums of `count` ranges of weights, each from the end of the one before.
  void (*range_sums)(const double* weights, const std::uint32_t* ends, std::size_t count,
                     double* sums);
};

WORLDFORK_DISPATCH(WeightKernels, weight_kernels)

}  // namespace worldfork

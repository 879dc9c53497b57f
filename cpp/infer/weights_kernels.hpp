#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "simd/dispatch.hpp"

namespace worldfork {

/// Weights on a scale where the largest is one.
struct WeightSums {
  double log_scale;  ///< The largest log weight.
  double total;
  double squares;

  double effective_size() const { return total * total / squares; }
  /// Of the weights on their own scale, as if there were `count`.
  double log_mean(std::size_t count) const {
    return log_scale + std::log(total / static_cast<double>(count));
  }
  /// Whether `count` particles are due to be resampled. At a `threshold` of one they always are.
  bool degenerate(double threshold, std::size_t count) const {
    return threshold >= 1 || effective_size() < threshold * static_cast<double>(count);
  }
};

/// The evenly spaced points of systematic resampling. Cumulative weights are in fixed point, where
/// the order of a sum does not matter: they never decrease, and a zero weight adds exactly nothing.
struct Comb {
  double scale;            ///< From a weight to its share, in fixed point.
  unsigned fraction_bits;  ///< The points are one whole number apart.
  std::uint32_t most;      ///< How many there are.
};

struct WeightKernels {
  /// Fills `weights`. If every log weight is -inf, so is `log_scale`, and the rest is unset.
  WeightSums (*exponentiate)(const double* log_weights, double* weights, std::size_t count);
  /// Its two halves, for one or more lanes.
  double (*largest)(const double* log_weights, std::size_t count);
  WeightSums (*rescale)(const double* log_weights, double* weights, std::size_t count, double top);
  /// The sum of the lanes' shares. `count` is a multiple of the vector width.
  std::uint64_t (*total_share)(const double* weights, std::size_t count, double scale);
  /// For each lane, how many points `start` and the shares up to its own have passed.
  void (*count_points)(const double* weights, std::size_t count, const Comb& comb,
                       std::uint64_t start, std::uint32_t* ends);
  /// Uniform whole numbers below `end`, from the stream `key`.
  void (*uniform_points)(std::uint64_t key, double end, std::uint64_t* points, std::size_t count);
  /// Replaces each entry by the largest so far.
  void (*running_max)(std::uint32_t* values, std::size_t count);
  /// The sums of `count` ranges of weights, from `first` on, each from the end of the one before.
  void (*range_sums)(const double* weights, std::size_t first, const std::uint32_t* ends,
                     std::size_t count, double* sums);
};

WORLDFORK_DISPATCH(WeightKernels, weight_kernels)

}  // namespace worldfork

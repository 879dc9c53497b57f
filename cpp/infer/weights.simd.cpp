#include <xsimd/xsimd.hpp>

#include "infer/weights_kernels.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using Batch = xsimd::batch<double>;
constexpr std::size_t kWidth = Batch::size;
constexpr double kNothing = -__builtin_inf();

/// The last `count` values, padded with `padding`.
Batch load_tail(const double* values, std::size_t count, double padding) {
  double padded[kWidth];
  for (std::size_t i = 0; i < kWidth; ++i) padded[i] = i < count ? values[i] : padding;
  return Batch::load_unaligned(padded);
}

WeightSums exponentiate(const double* log_weights, double* weights, std::size_t count) {
  const std::size_t whole = count - count % kWidth;
  const Batch tail = load_tail(log_weights + whole, count - whole, kNothing);
  Batch tops = tail;
  for (std::size_t i = 0; i < whole; i += kWidth) {
    tops = xsimd::max(tops, Batch::load_unaligned(log_weights + i));
  }
  double lanes[kWidth];
  tops.store_unaligned(lanes);
  WeightSums sums{kNothing, 0, 0};
  for (const double top : lanes) sums.log_scale = top > sums.log_scale ? top : sums.log_scale;
  if (sums.log_scale == kNothing) return sums;

  Batch totals = xsimd::exp(tail - sums.log_scale);
  Batch squares = totals * totals;
  totals.store_unaligned(lanes);
  for (std::size_t i = whole; i < count; ++i) weights[i] = lanes[i - whole];
  for (std::size_t i = 0; i < whole; i += kWidth) {
    const Batch weight = xsimd::exp(Batch::load_unaligned(log_weights + i) - sums.log_scale);
    weight.store_unaligned(weights + i);
    totals += weight;
    squares = xsimd::fma(weight, weight, squares);
  }
  totals.store_unaligned(lanes);
  for (const double total : lanes) sums.total += total;
  squares.store_unaligned(lanes);
  for (const double square : lanes) sums.squares += square;
  return sums;
}

void count_points(const double* weights, std::size_t count, double scale, double offset,
                  std::uint32_t most, std::uint32_t* ends) {
  constexpr std::size_t kBlock = 256;
  double reached[kBlock];
  double sum = 0;
  for (std::size_t first = 0; first < count; first += kBlock) {
    const std::size_t size = count - first < kBlock ? count - first : kBlock;
    for (std::size_t i = 0; i < size; ++i) reached[i] = sum += weights[first + i];
    for (std::size_t i = 0; i < size; ++i) {
      const double bound = reached[i] * scale - offset;  // above -1
      const auto below = static_cast<std::int32_t>(bound);
      const auto points = static_cast<std::uint32_t>(below + (below < bound ? 1 : 0));
      ends[first + i] = points < most ? points : most;
    }
  }
}

void running_max(std::uint32_t* values, std::size_t count) {
  std::uint32_t top = 0;
  for (std::size_t i = 0; i < count; ++i) values[i] = top = values[i] > top ? values[i] : top;
}

}  // namespace

const WeightKernels& weight_kernels() {
  static constexpr WeightKernels kKernels{exponentiate, count_points, running_max};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

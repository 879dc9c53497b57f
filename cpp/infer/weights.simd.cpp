#include <utility>

#include "infer/weights_kernels.hpp"
#include "simd/exp_log.hpp"
#include "worldfork/random/key.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using Counts [[gnu::vector_size(8 * kWidth)]] = std::uint32_t;
using HalfCounts [[gnu::vector_size(4 * kWidth)]] = std::uint32_t;

WORLDFORK_KERNEL double largest(const double* log_weights, std::size_t count) {
  const std::size_t rest = (count - 1) % kWidth + 1, whole = count - rest;
  const Batch tail = load_first(log_weights + whole, rest);
  Batch tops[4] = {tail, tail, tail, tail};
  std::size_t i = 0;
  for (; i + 4 * kWidth <= whole; i += 4 * kWidth) {
    for (std::size_t b = 0; b < 4; ++b) {
      tops[b] = xsimd::max(tops[b], load(log_weights + i + b * kWidth));
    }
  }
  for (; i < whole; i += kWidth) tops[0] = xsimd::max(tops[0], load(log_weights + i));
  const Batch highest = xsimd::max(xsimd::max(tops[0], tops[1]), xsimd::max(tops[2], tops[3]));
  double top = highest.data[0];
  for (i = 1; i < kWidth; ++i) top = highest.data[i] > top ? highest.data[i] : top;
  return top;
}

WORLDFORK_KERNEL WeightSums rescale(const double* log_weights, double* weights, std::size_t count,
                                    double top) {
  const std::size_t rest = (count - 1) % kWidth + 1, whole = count - rest;
  const Batch tail = load_first(log_weights + whole, rest);
  const Batch position = from_bits(positions() | bits_of(Batch(0x1p52))) - 0x1p52;
  Batch totals =
      xsimd::select(position < Batch(static_cast<double>(rest)), exp(tail - top), Batch(0.));
  Batch squares = totals * totals;
  store_first(weights + whole, totals, rest);
  for (std::size_t i = 0; i < whole; i += kWidth) {
    const Batch weight = exp(load(log_weights + i) - top);
    store(weights + i, weight);
    totals += weight;
    squares = multiply_add(weight, weight, squares);
  }
  return {top, total(totals), total(squares)};
}

WORLDFORK_KERNEL WeightSums exponentiate(const double* log_weights, double* weights,
                                         std::size_t count) {
  const double top = count == 0 ? -kInfinity : largest(log_weights, count);
  return top == -kInfinity ? WeightSums{top, 0, 0} : rescale(log_weights, weights, count, top);
}

/// Element i becomes the combination of elements 0 to i, for an operation of which 0 is neutral.
template <std::size_t kShift = 1, class Vector, class Combine, std::size_t... kIndex>
WORLDFORK_INLINE Vector scan(Vector x, Combine combine, std::index_sequence<kIndex...> indices) {
  if constexpr (kShift >= sizeof...(kIndex)) {
    return x;
  } else {
    const Vector earlier{x[kIndex >= kShift ? kIndex - kShift : 0]...};
    const Vector kept = -Vector{(kIndex >= kShift)...};
    return scan<2 * kShift>(combine(x, earlier & kept), combine, indices);
  }
}

WORLDFORK_INLINE Words shares_of(Batch weight, double scale) {
  return bits_of(multiply_add(weight, Batch(scale), Batch(0x1p52))) - bits_of(Batch(0x1p52));
}

WORLDFORK_KERNEL std::uint64_t total_share(const double* weights, std::size_t count, double scale) {
  Words sums{};
  for (std::size_t i = 0; i < count; i += kWidth) sums += shares_of(load(weights + i), scale);
  std::uint64_t sum = 0;
  for (std::size_t k = 0; k < kWidth; ++k) sum += sums[k];
  return sum;
}

WORLDFORK_KERNEL void count_points(const double* weights, std::size_t count, const Comb& comb,
                                   std::uint64_t start, std::uint32_t* ends) {
  const double scale = comb.scale;
  const unsigned fraction_bits = comb.fraction_bits;
  const std::uint32_t most = comb.most;
  Words reached = Words{} + start;
  const auto next = [&](Batch weight) {
    const Words shares = shares_of(weight, scale);
    const Words sums =
        scan(shares, [](Words a, Words b) { return a + b; }, std::make_index_sequence<kWidth>());
    const auto points = __builtin_convertvector((reached + sums) >> fraction_bits, HalfCounts);
    reached += sums[kWidth - 1];
    return points < most ? points : most;
  };
  std::size_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    const HalfCounts points = next(load(weights + i));
    __builtin_memcpy(ends + i, &points, sizeof points);
  }
  if (i == count) return;
  const HalfCounts points = next(load_first(weights + i, count - i));
  for (std::size_t k = 0; k < kWidth; ++k) {
    if (i + k < count) ends[i + k] = points[k];
  }
}

WORLDFORK_KERNEL void running_max(std::uint32_t* values, std::size_t count) {
  constexpr std::size_t kCounts = 2 * kWidth;
  const auto larger = [](Counts a, Counts b) { return a > b ? a : b; };
  Counts tops{};
  std::size_t i = 0;
  for (; i + kCounts <= count; i += kCounts) {
    Counts x;
    __builtin_memcpy(&x, values + i, sizeof x);
    x = scan(x, larger, std::make_index_sequence<kCounts>());
    const Counts result = larger(x, tops);
    __builtin_memcpy(values + i, &result, sizeof result);
    tops = larger(tops, Counts{} + x[kCounts - 1]);
  }
  for (std::uint32_t top = tops[0]; i < count; ++i) {
    values[i] = top = values[i] > top ? values[i] : top;
  }
}

WORLDFORK_KERNEL void range_sums(const double* weights, std::size_t first,
                                 const std::uint32_t* ends, std::size_t count, double* sums) {
  const Batch position = from_bits(positions() | bits_of(Batch(0x1p52))) - 0x1p52;
  const std::size_t size = ends[count - 1];
  for (std::size_t k = 0, i = first; k < count; i = ends[k++]) {
    Batch sum(0.);
    for (; i + kWidth < ends[k]; i += kWidth) sum += load(weights + i);
    if (i < size) {
      const Batch last = i + kWidth <= size ? load(weights + i) : load_first(weights + i, size - i);
      sum += xsimd::select(position < Batch(static_cast<double>(ends[k] - i)), last, Batch(0.));
    }
    sums[k] = total(sum);
  }
}

void uniform_points(std::uint64_t key, double end, std::uint64_t* points, std::size_t count) {
  for (std::size_t k = 0; k < count; ++k) {
    const auto bits = static_cast<std::int64_t>(random_bits<std::uint64_t>(key, k) >> 11U);
    points[k] = static_cast<std::int64_t>(static_cast<double>(bits) * (0x1p-53 * end));
  }
}

}  // namespace

const WeightKernels& weight_kernels() {
  static constexpr WeightKernels kKernels{exponentiate, largest,        rescale,     total_share,
                                          count_points, uniform_points, running_max, range_sums};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

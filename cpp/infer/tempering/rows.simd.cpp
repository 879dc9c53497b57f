#include "infer/tempering/rows.hpp"

#include "simd/batch.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

WORLDFORK_KERNEL void combine(const double* factors, const double* rows, std::size_t count,
                              std::size_t width, Filled filled, double* out) {
  if (width < kWidth) {
    for (std::size_t j = 0; j < width; ++j) {
      double sum = 0;
      for (std::size_t k = 0; k < count; ++k) sum += factors[k] * rows[k * width + j];
      out[j] = sum;
    }
    return;
  }
  // Four batches at a time. Those that would pass the end of a row overlap the one before.
  const std::size_t last = width - kWidth;
  for (std::size_t j = 0; j < width; j += 4 * kWidth) {
    std::size_t starts[4];
    Batch sums[4];
    for (std::size_t b = 0; b < 4; ++b) {
      starts[b] = j + b * kWidth < last ? j + b * kWidth : last;
      sums[b] = Batch(0.);
    }
    const std::size_t end = filled == Filled::Upper ? starts[3] + kWidth : count;
    for (std::size_t k = filled == Filled::Lower ? starts[0] : 0; k < end; ++k) {
      for (std::size_t b = 0; b < 4; ++b)
        sums[b] = multiply_add(Batch(factors[k]), load(rows + k * width + starts[b]), sums[b]);
    }
    for (std::size_t b = 0; b < 4; ++b) store(out + starts[b], sums[b]);
  }
}

}  // namespace

const RowKernels& row_kernels() {
  static constexpr RowKernels kKernels{combine};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

#include "infer/tiles.hpp"

#include "simd/batch.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

constexpr std::size_t kBatches = kTile / kWidth;

/// Replaces each batch x of coordinate `i` by `change(x, i, its place in the coordinate)`.
template <class Change>
WORLDFORK_INLINE void change_each(double* tile, std::size_t size, const Change& change) {
  for (std::size_t i = 0; i < size; ++i, tile += kTile) {
    for (std::size_t k = 0; k < kBatches; ++k) {
      change(load(tile + k * kWidth), i, k).store_unaligned(tile + k * kWidth);
    }
  }
}

template <class Term>
WORLDFORK_INLINE void sum_each(const double* tile, std::size_t size, Batch* sums,
                               const Term& term) {
  for (std::size_t k = 0; k < kBatches; ++k) sums[k] = Batch(0.);
  for (std::size_t i = 0; i < size; ++i, tile += kTile) {
    for (std::size_t k = 0; k < kBatches; ++k) sums[k] += term(load(tile + k * kWidth), i);
  }
}

WORLDFORK_KERNEL void reflect(double* tile, std::size_t size, double factor, const double* a,
                              const double* b) {
  Batch sums[kBatches];
  sum_each(tile, size, sums, [=](Batch x, std::size_t i) { return x * b[i]; });
  for (Batch& sum : sums) sum *= factor;
  change_each(tile, size,
              [&](Batch x, std::size_t i, std::size_t k) { return x + sums[k] * a[i]; });
}

WORLDFORK_KERNEL void shift(double* tile, std::size_t size, double factor, const double* a) {
  change_each(tile, size, [=](Batch x, std::size_t i, std::size_t) { return x + factor * a[i]; });
}

WORLDFORK_KERNEL void rescale(double* tile, std::size_t size, const double* a) {
  change_each(tile, size, [=](Batch x, std::size_t i, std::size_t) { return x * a[i]; });
}

WORLDFORK_KERNEL void squares(const double* tile, std::size_t size, double* result) {
  Batch sums[kBatches];
  sum_each(tile, size, sums, [](Batch x, std::size_t) { return x * x; });
  for (std::size_t k = 0; k < kBatches; ++k) sums[k].store_unaligned(result + k * kWidth);
}

}  // namespace

const TileKernels& tile_kernels() {
  static constexpr TileKernels kKernels{reflect, shift, rescale, squares};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

// Arithmetic on a tile of vectors, in which coordinate `i` of vector `j` is at `i * kTile + j`.
#pragma once

#include <cstddef>

#include "simd/dispatch.hpp"

namespace worldfork {

constexpr std::size_t kTile = 16;

/// Each does the same to every vector x of `size` coordinates.
struct TileKernels {
  /// x += factor a (b · x).
  void (*reflect)(double* tile, std::size_t size, double factor, const double* a, const double* b);
  /// x += factor a.
  void (*shift)(double* tile, std::size_t size, double factor, const double* a);
  /// x *= a, coordinate by coordinate.
  void (*rescale)(double* tile, std::size_t size, const double* a);
  /// Writes x · x.
  void (*squares)(const double* tile, std::size_t size, double* sums);
};

WORLDFORK_DISPATCH(TileKernels, tile_kernels)

}  // namespace worldfork

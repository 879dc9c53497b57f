#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/dispatch.hpp"

namespace worldfork {

/// Where a matrix may be other than zero.
enum class Filled : std::uint8_t { All, Lower, Upper };

struct RowKernels {
  /// `out` becomes the sum of `count` rows of `width`, each times its factor.
  void (*combine)(const double* factors, const double* rows, std::size_t count, std::size_t width,
                  Filled filled, double* out);
};

WORLDFORK_DISPATCH(RowKernels, row_kernels)

}  // namespace worldfork

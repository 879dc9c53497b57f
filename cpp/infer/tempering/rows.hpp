#pragma once

#include <cstddef>

#include "simd/dispatch.hpp"

namespace worldfork {

struct RowKernels {
  /// `out` becomes the sum of `count` rows of `width`, each times its factor.
  void (*combine)(const double* factors, const double* rows, std::size_t count, std::size_t width,
                  double* out);
};

WORLDFORK_DISPATCH(RowKernels, row_kernels)

}  // namespace worldfork

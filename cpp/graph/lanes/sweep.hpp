// The loop of an elementwise kernel, for the *.simd.cpp files.
#pragma once

#include <utility>

#include "graph/lanes/kernels.hpp"
#include "simd/batch.hpp"

namespace worldfork::WORLDFORK_ISA {

/// Stores `function(operands...)` for each batch of each row, after calling `begin_row(row)`.
template <std::size_t... K, class Function, class BeginRow>
WORLDFORK_INLINE void sweep_rows(const lanes::Sweep& given, std::index_sequence<K...> /*operands*/,
                                 Function function, BeginRow begin_row) {
  const std::size_t rows = given.rows, count = given.lanes;
  [[maybe_unused]] const lanes::Operand operands[] = {given.operands[K]..., {}};
  [[maybe_unused]] alignas(64) double spread[sizeof...(K) + 1][kWidth];
  // A shared operand is read again and again from `spread`, so one loop serves every layout.
  [[maybe_unused]] const std::size_t masks[] = {(operands[K].shared ? 0 : ~std::size_t{0})..., 0};
  double* result = given.result;
  for (std::size_t row = 0; row < rows; ++row, result += count) {
    [[maybe_unused]] const auto start = [&](const lanes::Operand& x, double* spare) {
      const double* first = x.data + row * x.row_step;
      if (!x.shared) return first;
      store(spare, Batch(*first));
      return static_cast<const double*>(spare);
    };
    [[maybe_unused]] const double* const from[] = {start(operands[K], spread[K])..., nullptr};
    begin_row(row);
    for (std::size_t i = 0; i < count; i += kWidth) {
      store(result + i, function(load(from[K] + (i & masks[K]))...));
    }
  }
}

}  // namespace worldfork::WORLDFORK_ISA

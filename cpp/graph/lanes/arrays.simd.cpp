// Operations on whole arrays, with the same arithmetic in every lane.
#include "graph/lanes/kernels.hpp"
#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using lanes::Operand;
using lanes::Sweep;
using Indices [[gnu::vector_size(4 * kWidth)]] = std::uint32_t;

constexpr std::size_t kLargestInRegisters = kWidth == 8 ? 16 : 0;  // of a table

WORLDFORK_INLINE Batch at(const Operand& x, std::size_t row, std::size_t lane) {
  const double* first = x.data + row * x.row_step;
  return x.shared ? Batch(*first) : load(first + lane);
}

/// Calls `body(first, size)` from 0 to `count`, with `size` units at once where there are enough.
template <std::size_t kMost = 4, std::size_t kUnit = kWidth, class Body>
WORLDFORK_INLINE void in_blocks(std::size_t count, Body body) {
  std::size_t first = 0;
  for (; kMost > 1 && first + kMost * kUnit <= count; first += kMost * kUnit) {
    body(first, std::integral_constant<std::size_t, kMost>());
  }
  for (; first < count; first += kUnit) body(first, std::integral_constant<std::size_t, 1>());
}

WORLDFORK_KERNEL void permute(double* __restrict to, const double* from, const std::uint32_t* rows,
                              std::size_t count) {
  std::size_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    Batch found(0.);
    for (std::size_t k = 0; k < kWidth; ++k) found.data[k] = from[rows[i + k]];
    store(to + i, found);
  }
  for (; i < count; ++i) to[i] = from[rows[i]];
}

/// A gather at the same positions in every lane copies whole rows.
WORLDFORK_INLINE void copy_chosen_rows(const Sweep sweep) {
  const Operand &x = sweep.operands[0], &index = sweep.operands[1];
  const auto choices = static_cast<double>(sweep.dims[0]);
  double* result = sweep.result;
  for (std::size_t row = 0; row < sweep.rows; ++row, result += sweep.lanes) {
    const double wanted = index.data[row * index.row_step];
    const std::int64_t chosen =
        wanted >= 0 && wanted < choices ? static_cast<std::int64_t>(wanted) : 0;
    const bool inside = static_cast<double>(chosen) == wanted && choices > 0;
    for (std::size_t lane = 0; lane < sweep.lanes; lane += kWidth)
      store(result + lane, inside ? at(x, chosen, lane) : Batch(kNaN));
  }
}

/// A gather from a shared table, at indices that need no test.
WORLDFORK_INLINE void look_up(const Sweep sweep) {
  constexpr std::size_t kBlock = 256;
  const double *table = sweep.operands[0].data, *index = sweep.operands[1].data;
  const auto last = static_cast<std::uint32_t>(sweep.dims[0] - 1);
  const std::size_t size = sweep.rows * sweep.lanes;
  std::uint32_t chosen[kBlock];
  for (std::size_t first = 0; first < size; first += kBlock) {
    const std::size_t count = size - first < kBlock ? size - first : kBlock;
    for (std::size_t i = 0; i < count; i += kWidth) {
      // Lanes that have lost their weight may hold anything.
      const auto wanted =
          __builtin_convertvector(bits_of(load(index + first + i) + kRounder), Indices);
      const Indices inside = wanted < last ? wanted : last;
      __builtin_memcpy(chosen + i, &inside, sizeof inside);
    }
    permute(sweep.result + first, table, chosen, count);
  }
}

WORLDFORK_KERNEL void gather(const Sweep& given) {
  if (given.operands[1].shared) return copy_chosen_rows(given);
  if (given.operands[0].shared && given.dims[1] != 0 && given.dims[0] > kLargestInRegisters)
    return look_up(given);
  const Sweep sweep = given;
  const Operand &x = sweep.operands[0], &index = sweep.operands[1];
  const std::size_t choices = sweep.dims[0];
  const Words lane_offsets = x.shared ? Words{} : positions();
  for (std::size_t row = 0; row < sweep.rows; ++row) {
    double* result = sweep.result + row * sweep.lanes;
    for (std::size_t lane = 0; lane < sweep.lanes; lane += kWidth) {
      const Batch wanted = at(index, row, lane), rounded = wanted + Batch(kRounder);
      const Mask inside = (wanted >= Batch(0.)) & (wanted < Batch(static_cast<double>(choices))) &
                          (rounded - Batch(kRounder) == wanted);
      const Words chosen = bits_of(xsimd::select(inside, rounded, Batch(0.))) & 0xffffffff;
      Batch found(kNaN);
      if (choices == 0) {
#ifdef __AVX512F__
      } else if (x.shared && choices <= kLargestInRegisters) {
        const Batch low = load_first(x.data, choices < kWidth ? choices : kWidth);
        const Batch high = choices > kWidth ? load_first(x.data + kWidth, choices - kWidth) : low;
        found = _mm512_permutex2var_pd(low, reinterpret_cast<__m512i>(chosen), high);
#endif
      } else {
        const double* first = x.data + (x.shared ? 0 : lane);
        const Words offsets = chosen * x.row_step + lane_offsets;
        for (std::size_t i = 0; i < kWidth; ++i) found.data[i] = first[offsets[i]];
      }
      store(result + lane, xsimd::select(inside, found, Batch(kNaN)));
    }
  }
}

template <bool kRunning, class Combine>
WORLDFORK_INLINE void reduce(const Sweep sweep, double start, Combine combine) {
  const std::size_t width = sweep.dims[0];
  const std::size_t groups = !kRunning ? sweep.rows : width == 0 ? 0 : sweep.rows / width;
  for (std::size_t group = 0; group < groups; ++group) {
    in_blocks(sweep.lanes, [&](std::size_t lane, auto batches) {
      Batch sums[batches];
      for (Batch& sum : sums) sum = Batch(start);
      const auto put = [&](std::size_t row) {
        for (std::size_t b = 0; b < batches; ++b) {
          store(sweep.result + row * sweep.lanes + lane + b * kWidth, sums[b]);
        }
      };
      for (std::size_t row = group * width; row < (group + 1) * width; ++row) {
        const double* x = sweep.operands[0].data + row * sweep.lanes + lane;
        for (std::size_t b = 0; b < batches; ++b) sums[b] = combine(sums[b], load(x + b * kWidth));
        if (kRunning) put(row);
      }
      if (!kRunning) put(group);
    });
  }
}

WORLDFORK_KERNEL void sum(const Sweep& sweep) {
  reduce<false>(sweep, 0, [](Batch a, Batch b) { return a + b; });
}
WORLDFORK_KERNEL void product(const Sweep& sweep) {
  reduce<false>(sweep, 1, [](Batch a, Batch b) { return a * b; });
}
WORLDFORK_KERNEL void max(const Sweep& sweep) {
  reduce<false>(sweep, -kInfinity, [](Batch a, Batch b) { return maximum(a, b); });
}
WORLDFORK_KERNEL void cumsum(const Sweep& sweep) {
  reduce<true>(sweep, 0, [](Batch a, Batch b) { return a + b; });
}

/// `kBatches` of `kLines` entries of a product, which run down a column if the left factor is
/// shared and else along a row. They all read the same entries of the other factor, which are
/// loaded once.
template <bool kLeftShared, bool kRightShared, std::size_t kLines, std::size_t kBatches>
WORLDFORK_INLINE void multiply_block(const Sweep& sweep, std::size_t matrix, std::size_t i,
                                     std::size_t j, std::size_t lane) {
  const Operand left{sweep.operands[0].data, sweep.operands[0].row_step, kLeftShared};
  const Operand right{sweep.operands[1].data, sweep.operands[1].row_step, kRightShared};
  const std::size_t m = sweep.dims[0], k = sweep.dims[1], n = sweep.dims[2];
  const auto row = [&](std::size_t line) { return matrix * m + i + (kLeftShared ? line : 0); };
  const auto column = [&](std::size_t line) { return j + (kLeftShared ? 0 : line); };
  Batch sums[kLines * kBatches];
#pragma GCC unroll 16
  for (Batch& sum : sums) sum = Batch(0.);
  for (std::size_t l = 0; l < k; ++l) {
#pragma GCC unroll 16
    for (std::size_t s = 0; s < kLines * kBatches; ++s) {
      const std::size_t line = s / kBatches, first = lane + s % kBatches * kWidth;
      sums[s] = multiply_add(at(left, row(line) * k + l, first),
                             at(right, (matrix * k + l) * n + column(line), first), sums[s]);
    }
  }
#pragma GCC unroll 16
  for (std::size_t s = 0; s < kLines * kBatches; ++s) {
    const std::size_t entry = row(s / kBatches) * n + column(s / kBatches);
    store(sweep.result + entry * sweep.lanes + lane + s % kBatches * kWidth, sums[s]);
  }
}

template <bool kLeftShared, bool kRightShared>
WORLDFORK_INLINE void multiply_matrices(const Sweep sweep) {
  constexpr std::size_t kMostLines = !kLeftShared && !kRightShared ? 1 : kWidth == 8 ? 4 : 2;
  const std::size_t m = sweep.dims[0], n = sweep.dims[2];
  for (std::size_t matrix = 0; matrix * m * n < sweep.rows; ++matrix) {
    in_blocks(sweep.lanes, [&](std::size_t lane, auto batches) {
      for (std::size_t other = 0; other < (kLeftShared ? n : m); ++other) {
        in_blocks<kMostLines, 1>(kLeftShared ? m : n, [&](std::size_t line, auto lines) {
          multiply_block<kLeftShared, kRightShared, decltype(lines)::value,
                         decltype(batches)::value>(sweep, matrix, kLeftShared ? line : other,
                                                   kLeftShared ? other : line, lane);
        });
      }
    });
  }
}

WORLDFORK_KERNEL void matmul(const Sweep& sweep) {
  if (sweep.operands[0].shared) {
    multiply_matrices<true, false>(sweep);
  } else if (sweep.operands[1].shared) {
    multiply_matrices<false, true>(sweep);
  } else {
    multiply_matrices<false, false>(sweep);
  }
}

WORLDFORK_KERNEL void cholesky(const Sweep& given) {
  const Sweep sweep = given;
  const std::size_t n = sweep.dims[0];
  for (std::size_t first = 0; first < sweep.rows; first += n * n) {
    for (std::size_t lane = 0; lane < sweep.lanes; lane += kWidth) {
      const auto entry = [&](std::size_t i, std::size_t j) {
        return sweep.result + (first + i * n + j) * sweep.lanes + lane;
      };
      Mask definite(true);
      for (std::size_t i = 0; i < n; ++i) {
        for (std::size_t j = 0; j <= i; ++j) {
          Batch rest = at(sweep.operands[0], first + i * n + j, lane);
          for (std::size_t l = 0; l < j; ++l) rest -= load(entry(i, l)) * load(entry(j, l));
          if (j == i) definite = definite & (rest > Batch(0.));
          store(entry(j, i), Batch(0.));
          store(entry(i, j), j == i ? sqrt(rest) : rest / load(entry(j, j)));
        }
      }
      for (std::size_t i = 0; i < n * n && !xsimd::all(definite); ++i) {
        store(entry(0, i), xsimd::select(definite, load(entry(0, i)), Batch(kNaN)));
      }
    }
  }
}

WORLDFORK_KERNEL void solve_lower(const Sweep& given) {
  const Sweep sweep = given;
  const Operand solution{sweep.result, sweep.lanes, false};
  const std::size_t n = sweep.dims[0], m = sweep.dims[1];
  for (std::size_t matrix = 0; matrix * n * m < sweep.rows; ++matrix) {
    for (std::size_t i = 0; i < n; ++i) {
      const std::size_t row = matrix * n + i;
      for (std::size_t j = 0; j < m; ++j) {
        for (std::size_t lane = 0; lane < sweep.lanes; lane += kWidth) {
          Batch rest = at(sweep.operands[1], row * m + j, lane);
          for (std::size_t l = 0; l < i; ++l) {
            rest -= at(sweep.operands[0], row * n + l, lane) *
                    at(solution, (matrix * n + l) * m + j, lane);
          }
          store(sweep.result + (row * m + j) * sweep.lanes + lane,
                rest / at(sweep.operands[0], row * n + i, lane));
        }
      }
    }
  }
}

WORLDFORK_KERNEL double total_of(const double* values, std::size_t count) {
  Batch sums[4] = {Batch(0.), Batch(0.), Batch(0.), Batch(0.)};
  std::size_t i = 0;
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    for (std::size_t b = 0; b < 4; ++b) sums[b] += load(values + i + b * kWidth);
  }
  double result = total((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; i < count; ++i) result += values[i];
  return result;
}

std::uint32_t copy_rows(std::uint32_t* __restrict to, const std::uint32_t* from,
                        std::size_t count) {
  std::uint32_t largest = 0;
  for (std::size_t i = 0; i < count; ++i) {
    to[i] = from[i];
    largest = from[i] > largest ? from[i] : largest;
  }
  return largest;
}

}  // namespace

const lanes::ArrayKernels& lane_array_kernels() {
  static constexpr lanes::ArrayKernels kKernels{gather,   sum,     product,  max,
                                                cumsum,   matmul,  cholesky, solve_lower,
                                                total_of, permute, copy_rows};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

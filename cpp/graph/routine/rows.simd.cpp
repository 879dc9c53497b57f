// The kernels that work along rows, and recurrences. They need their operands whole.
#include "graph/routine/lanes.hpp"
#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using namespace routine;

/// Calls `body(i, start)` for the batch at each double `i` of a value with an element for each row.
/// `start(e)` is where the batch's `e`th row starts; past the end, it is the last row.
template <std::size_t L, class Body>
void each_batch_of_rows(const Details& details, const Body& body) {
  const std::size_t width = details.dims[0], last = details.dims[1] - 1;
  for (std::size_t i = 0; i < (last + 1) * L; i += kWidth) {
    body(i, [=](std::size_t e) { return (i / L + e < last ? i / L + e : last) * width * L; });
  }
}

/// Entry `k` of the rows of that batch.
template <std::size_t L, class Start>
Batch column_of(const double* x, const Start& start, std::size_t k, std::size_t i) {
  return gathered<L>([&](std::size_t e) { return x + start(e) + k * L; }, i);
}

/// With one lane, vectors run along rows that are at least this wide, and otherwise across rows.
constexpr std::size_t kWideRow = 12;

WORLDFORK_INLINE double largest(Batch x) {
  double top = x.data[0];
  for (std::size_t i = 1; i < kWidth; ++i) top = x.data[i] > top ? x.data[i] : top;
  return top;
}

/// Folds `term(batch)` over a row of `width` doubles into one batch, starting from `neutral`.
template <class Term, class Merge>
WORLDFORK_INLINE Batch along(const double* row, std::size_t width, double neutral, const Term& term,
                             const Merge& merge) {
  Batch result(neutral);
  std::size_t k = 0;
  for (; k + kWidth <= width; k += kWidth) result = merge(result, term(load(row + k)));
  if (k == width) return result;
  // The last batch ends with the row, so that it holds nothing that would slow `term`.
  const Batch last = term(load(row + width - kWidth));
  return merge(result, xsimd::select(first_few(k + kWidth - width), Batch(neutral), last));
}

template <std::size_t L, Form kForm>
WORLDFORK_KERNEL void by_rows(const Instruction& instruction, double* memory, std::size_t,
                              std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t width = frame.details.dims[0];
  if (L == 1 && kForm == Form::RowSum && width > kWidth / 2) {
    return each_batch_of_rows<L>(frame.details, [&](std::size_t i, const auto& start) {
      Batch sums[kWidth];
      unrolled<kWidth>([&](std::size_t e) { sums[e] = Batch(0.); });
      for (std::size_t k = 0; k < width; k += kWidth) {
        const Mask inside = first_few(width - k);
        unrolled<kWidth>([&](std::size_t e) {
          sums[e] += xsimd::select(inside, load(frame.a + start(e) + k), Batch(0.));
        });
      }
      store(frame.out + i, totals(sums));
    });
  }
  if (kForm != Form::Cumsum && frame.details.size > 1) {
    return each_batch_of_rows<L>(frame.details, [&](std::size_t i, const auto& start) {
      Batch result = column_of<L>(frame.a, start, 0, i);
      for (std::size_t k = 1; k < width; ++k) {
        const Batch x = column_of<L>(frame.a, start, k, i);
        result = kForm == Form::RowMax   ? maximum(result, x)
                 : kForm == Form::RowSum ? result + x
                                         : result * x;
      }
      store(frame.out + i, result);
    });
  }
  const double* a = frame.a;
  for (double* out = frame.out; out < frame.out + frame.details.size * L;) {
    Lanes<L> result = get<L>(a);
    for (std::size_t i = 1; a += L, i < width; ++i) {
      const Lanes<L> x = get<L>(a);
      if constexpr (kForm == Form::Cumsum) put(out, result), out += L;
      if constexpr (kForm == Form::RowMax) {
        result = x > result ? x : result;
        result = x == x ? result : x;  // NOLINT(misc-redundant-expression): false at NaN
      } else {
        result = kForm == Form::RowProduct ? result * x : result + x;
      }
    }
    put(out, result);
    out += L;
  }
}

template <std::size_t L>
WORLDFORK_KERNEL void log_sum_exp(const Instruction& instruction, double* memory, std::size_t,
                                  std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t width = frame.details.dims[0];
  each_batch_of_rows<L>(frame.details, [&](std::size_t i, const auto& start) {
    if (L == 1 && width >= kWideRow) {
      double shifts[kWidth];
      Batch sums[kWidth];
      for (std::size_t e = 0; e < kWidth; ++e) {
        const double top = largest(along(
            frame.a + start(e), width, -kInfinity, [](Batch x) { return x; },
            [](Batch x, Batch y) { return xsimd::max(x, y); }));
        shifts[e] = __builtin_fabs(top) < kInfinity ? top : 0;
      }
      for (std::size_t e = 0; e < kWidth; ++e) {
        sums[e] = along(
            frame.a + start(e), width, 0, [&](Batch x) { return exp(x - Batch(shifts[e])); },
            [](Batch x, Batch y) { return x + y; });
      }
      return store(frame.out + i, load(shifts) + log(totals(sums)));
    }
    const auto column = [&](std::size_t k) { return column_of<L>(frame.a, start, k, i); };
    Batch top = column(0);
    for (std::size_t k = 1; k < width; ++k) top = xsimd::max(top, column(k));
    const Batch shift = xsimd::select(abs(top) < Batch(kInfinity), top, Batch(0.));
    Batch sum(0.);
    for (std::size_t k = 0; k < width; ++k) sum += exp(column(k) - shift);
    store(frame.out + i, shift + log(sum));
  });
}

template <std::size_t L>
WORLDFORK_KERNEL void shares(const Instruction& instruction, double* memory, std::size_t,
                             std::size_t) {
  const Frame<L> frame(instruction, memory);
  const Cursor totals(memory, instruction.b), seeds(memory, instruction.c);
  const std::size_t width = frame.details.dims[0], length = frame.details.dims[1] * L;
  if (L == 1 && width >= kWideRow) {
    for (std::size_t row = 0; row < length; ++row) {
      const Batch seed(*seeds.at(row)), whole(*totals.at(row));
      for (std::size_t k = 0; k < width; k += kWidth) {
        const std::size_t at = row * width + (k + kWidth <= width ? k : width - kWidth);
        store(frame.out + at, where(seed, seed * exp(load(frame.a + at) - whole), Batch(0.)));
      }
    }
    return;
  }
  each_batch_of_rows<L>(frame.details, [&](std::size_t i, const auto& start) {
    const std::size_t count = length - i < kWidth ? length - i : kWidth;
    for (std::size_t k = 0; k < width; ++k) {
      const Batch x = column_of<L>(frame.a, start, k, i);
      double share[kWidth];
      store(share, where(seeds[i], seeds[i] * exp(x - totals[i]), Batch(0.)));
      constexpr std::size_t kPiece = L < kWidth ? L : kWidth;
      for (std::size_t j = 0; j < count; j += kPiece) {
        __builtin_memcpy(frame.out + start(j / L) + k * L + i % L, share + j,
                         sizeof(double) * kPiece);
      }
    }
  });
}

template <std::size_t L, bool kTransposed>
WORLDFORK_KERNEL void recurrence(const Instruction& instruction, double* memory, std::size_t,
                                 std::size_t) {
  const Frame<L> frame(instruction, memory);
  const Details& details = frame.details;
  const std::size_t size = details.size;
  const Cursor b(memory, instruction.a);
  double* out = frame.out;

  if (details.parents == nullptr) {
    const Cursor a(memory, instruction.b);
    std::size_t i = kTransposed ? (size - 1) * L : 0;
    Lanes<L> x = get<L>(b.at(i));
    put(out + i, x);
    for (std::size_t step = 1; step < size; ++step) {
      const Lanes<L> coefficient = get<L>(a.at(kTransposed ? i : i + L));
      i = kTransposed ? i - L : i + L;
      x = coefficient * x + get<L>(b.at(i));
      put(out + i, x);
    }
    return;
  }

  for (std::size_t i = 0; i < size * L; i += kWidth) store(out + i, b[i]);
  for (std::size_t step = 0; step < size; ++step) {
    const std::size_t i = kTransposed ? size - 1 - step : step;
    Lanes<L> x = get<L>(out + i * L);
    for (std::size_t k = 0; k < details.count; ++k) {
      const std::int32_t parent = details.parents[i * details.count + k];
      if (parent < 0) continue;
      const Lanes<L> a = get<L>(Cursor(memory, details.places[k]).at(i * L));
      double* earlier = out + parent * L;
      if constexpr (kTransposed) {
        put(earlier, a * x + get<L>(earlier));
      } else {
        x += a * get<L>(earlier);
      }
    }
    if constexpr (!kTransposed) put(out + i * L, x);
  }
}

/// Copies a square of `kManyLanes` rows, transposed.
void transpose(const double* from, std::size_t from_stride, double* to, std::size_t to_stride) {
  const Quad a = get<kManyLanes>(from), b = get<kManyLanes>(from + from_stride);
  const Quad c = get<kManyLanes>(from + 2 * from_stride);
  const Quad d = get<kManyLanes>(from + 3 * from_stride);
  for (std::size_t odd = 0; odd < 2; ++odd) {
    const auto pairs = [odd](const Quad& x, const Quad& y) {
      return odd == 0 ? __builtin_shufflevector(x, y, 0, 4, 2, 6)
                      : __builtin_shufflevector(x, y, 1, 5, 3, 7);
    };
    put(to + odd * to_stride, __builtin_shufflevector(pairs(a, b), pairs(c, d), 0, 1, 4, 5));
    put(to + (odd + 2) * to_stride, __builtin_shufflevector(pairs(a, b), pairs(c, d), 2, 3, 6, 7));
  }
}

WORLDFORK_KERNEL void interleave(const double* rows, std::size_t size, double* value) {
  std::size_t i = 0;
  for (; i + kManyLanes <= size; i += kManyLanes)
    transpose(rows + i, size, value + i * kManyLanes, kManyLanes);
  for (; i < size; ++i) {
    put(value + i * kManyLanes,
        Quad{rows[i], rows[size + i], rows[2 * size + i], rows[3 * size + i]});
  }
}

WORLDFORK_KERNEL void separate(const double* value, std::size_t size, double* rows) {
  std::size_t i = 0;
  for (; i + kManyLanes <= size; i += kManyLanes)
    transpose(value + i * kManyLanes, kManyLanes, rows + i, size);
  for (; i < size; ++i)
    unrolled<kManyLanes>([&](std::size_t r) { rows[r * size + i] = value[i * kManyLanes + r]; });
}

template <std::size_t L>
Kernel find_for(Form form) {
  switch (form) {
    case Form::LogSumExp:
      return log_sum_exp<L>;
    case Form::Shares:
      return shares<L>;
    case Form::RowSum:
      return by_rows<L, Form::RowSum>;
    case Form::RowProduct:
      return by_rows<L, Form::RowProduct>;
    case Form::RowMax:
      return by_rows<L, Form::RowMax>;
    case Form::Cumsum:
      return by_rows<L, Form::Cumsum>;
    case Form::Recurrence:
      return recurrence<L, false>;
    case Form::TransposedRecurrence:
      return recurrence<L, true>;
    default:
      return nullptr;
  }
}

}  // namespace

const routine::PortKernels& routine_ports() {
  static constexpr routine::PortKernels kKernels{interleave, separate};
  return kKernels;
}

const routine::LaneKernels& routine_rows() {
  static constexpr routine::LaneKernels kKernels{[](Form form, std::size_t lanes) {
    return lanes == 1 ? find_for<1>(form) : find_for<kManyLanes>(form);
  }};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

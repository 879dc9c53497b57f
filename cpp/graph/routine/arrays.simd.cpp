// The kernels that need their operands whole: row operations, linear algebra and recurrences.
#include "graph/routine/lanes.hpp"
#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using namespace routine;

/// The operands and the result of one call, which it leaves as instruction.hpp asks.
template <std::size_t L>
struct Frame {
  Frame(const Instruction& instruction, double* memory)
      : details(*instruction.details),
        out(memory + instruction.out.offset),
        a(memory + instruction.a.offset),
        b(memory + instruction.b.offset) {}
  ~Frame() {
    if (details.size == 1) fill_block<L>(out, get<L>(out));
  }

  const Details& details;
  double* out;
  const double* a;
  const double* b;
};

template <std::size_t L>
Lanes<L> inner_product(const double* a, const double* b, std::size_t count) {
  if constexpr (L == 1) {
    if (count >= kWidth) {
      Batch even(0.), odd(0.);
      std::size_t i = 0;
      for (; i + 2 * kWidth <= count; i += 2 * kWidth) {
        even = multiply_add(load(a + i), load(b + i), even);
        odd = multiply_add(load(a + i + kWidth), load(b + i + kWidth), odd);
      }
      for (; i < count; i += kWidth)
        even += xsimd::select(first_few(count - i), load(a + i) * load(b + i), Batch(0.));
      return total(even + odd);
    }
  }
  Lanes<L> sum{};
  for (std::size_t i = 0; i < count; ++i) sum += get<L>(a + i * L) * get<L>(b + i * L);
  return sum;
}

/// For each of `Rows` pairs of rows of `length` doubles, puts their inner product in `out`.
template <std::size_t L, std::size_t Rows, class Left, class Right>
WORLDFORK_INLINE void inner_products(const Left& left, const Right& right, std::size_t length,
                                     double* out) {
  constexpr std::size_t kParts = L > kWidth ? L / kWidth : 1;
  for (std::size_t part = 0; part < kParts; ++part) {
    Batch::register_type sums[Rows] = {};
    std::size_t i = part * kWidth;
    for (; i + kWidth <= length; i += kParts * kWidth) {
      unrolled<Rows>([&](std::size_t r) {
        sums[r] = multiply_add(load(left(r) + i), load(right(r) + i), sums[r]);
      });
    }
    if (i < length) {
      unrolled<Rows>([&](std::size_t r) {
        sums[r] = Batch(sums[r]) + xsimd::select(first_few(length - i),
                                                 load(left(r) + i) * load(right(r) + i), Batch(0.));
      });
    }
    unrolled<Rows>([&](std::size_t r) {
      if constexpr (L == 1) {
        out[r] = total(sums[r]);
      } else if constexpr (L < kWidth) {
        double block[kBlock];
        store(block, sums[r]);
        put(out + r * L, block_total<L>(block));
      } else {
        store(out + r * L + part * kWidth, sums[r]);
      }
    });
  }
}

/// Several rows of a product share each load of its right side.
constexpr std::size_t kRowsAtOnce = 4;
constexpr std::size_t kBatchesAtOnce = kWidth == 8 ? 4 : 2;

/// For `Rows` rows of weights, `stride` doubles apart, forms Σ_k weights[k] right[k] over `count`
/// rows of `length` doubles. Calls `finish(i, sums)` with each row's batch at each double `i`.
template <std::size_t L, std::size_t Rows, class Finish>
void combine(const double* weights, std::size_t stride, const double* right, std::size_t count,
             std::size_t length, const Finish& finish) {
  const auto strip = [&]<std::size_t Batches>(std::size_t i) {
    Batch::register_type sums[Batches][Rows] = {};
    for (std::size_t k = 0; k < count; ++k) {
#pragma GCC unroll 16
      for (std::size_t s = 0; s < Batches * Rows; ++s) {
        const std::size_t j = s / Rows, row = s % Rows, at = i + j * kWidth;
        sums[j][row] = multiply_add(load(right + k * length + at),
                                    repeated<L>(weights + row * stride + k * L, at), sums[j][row]);
      }
    }
#pragma GCC unroll 8
    for (std::size_t j = 0; j < Batches; ++j) {
      Batch done[Rows];
#pragma GCC unroll 4
      for (std::size_t row = 0; row < Rows; ++row) done[row] = sums[j][row];
      finish(i + j * kWidth, done);
    }
  };
  std::size_t i = 0;
  if constexpr (Rows == 1) {  // One row needs more sums in flight to hide their latency.
    for (; i + 7 * kWidth < length; i += 8 * kWidth) strip.template operator()<8>(i);
    if (i + 6 * kWidth < length) return strip.template operator()<7>(i);
    if (i + 5 * kWidth < length) return strip.template operator()<6>(i);
    if (i + 4 * kWidth < length) return strip.template operator()<5>(i);
  }
  for (; i + (kBatchesAtOnce - 1) * kWidth < length; i += kBatchesAtOnce * kWidth) {
    strip.template operator()<kBatchesAtOnce>(i);
  }
  if (kBatchesAtOnce > 3 && i + 2 * kWidth < length) return strip.template operator()<3>(i);
  if (kBatchesAtOnce > 2 && i + kWidth < length) return strip.template operator()<2>(i);
  if (i < length) strip.template operator()<1>(i);
}

/// Calls `body.operator()<Rows>(first)` on groups of rows.
template <class Body>
void in_groups(std::size_t rows, const Body& body) {
  std::size_t first = 0;
  for (; first + kRowsAtOnce <= rows; first += kRowsAtOnce)
    body.template operator()<kRowsAtOnce>(first);
  for (; first + 2 <= rows; first += 2) body.template operator()<2>(first);
  if (first < rows) body.template operator()<1>(first);
}

void store_in_row(double* row, std::size_t i, std::size_t length, Batch x) {
  store_first(row + i, x, length - i < kWidth ? length - i : kWidth);
}

template <std::size_t L>
WORLDFORK_KERNEL void matmul(const Instruction& instruction, double* memory, std::size_t,
                             std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t m = frame.details.dims[0], k = frame.details.dims[1];
  const std::size_t length = frame.details.dims[2] * L;
  const double* a = frame.a;
  const double* b = frame.b;
  for (double* out = frame.out; out < frame.out + frame.details.size * L;
       out += m * length, a += m * k * L, b += k * length) {
    if (length == L && k * L >= 2 * kWidth) {
      in_groups(m, [&]<std::size_t Rows>(std::size_t first) {
        inner_products<L, Rows>([&](std::size_t r) { return a + (first + r) * k * L; },
                                [&](std::size_t) { return b; }, k * L, out + first * L);
      });
      continue;
    }
    if (length == L) {
      for (std::size_t row = 0; row < m; ++row)
        put(out + row * L, inner_product<L>(a + row * k * L, b, k));
      continue;
    }
    in_groups(m, [&]<std::size_t Rows>(std::size_t first) {
      combine<L, Rows>(a + first * k * L, k * L, b, k, length,
                       [&](std::size_t i, const Batch* sums) {
                         unrolled<Rows>([&](std::size_t r) {
                           store_in_row(out + (first + r) * length, i, length, sums[r]);
                         });
                       });
    });
  }
}

template <std::size_t L>
WORLDFORK_KERNEL void row_dots(const Instruction& instruction, double* memory, std::size_t,
                               std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t length = frame.details.dims[0] * L;
  const std::uint32_t *left = frame.details.paired[0], *right = frame.details.paired[1];
  in_groups(frame.details.count, [&]<std::size_t Rows>(std::size_t first) {
    inner_products<L, Rows>([&](std::size_t r) { return frame.a + left[first + r] * length; },
                            [&](std::size_t r) { return frame.b + right[first + r] * length; },
                            length, frame.out + first * L);
  });
}

template <std::size_t L>
WORLDFORK_KERNEL void row_updates(const Instruction& instruction, double* memory, std::size_t,
                                  std::size_t) {
  const Frame<L> frame(instruction, memory);
  const Cursor seeds(memory, instruction.a);
  const std::size_t length = frame.details.dims[0] * L, count = frame.details.count;
  const std::uint32_t *targets = frame.details.paired[0], *sources = frame.details.paired[1];
  for (std::size_t i = 0; i < frame.details.size * L; i += kWidth) store(frame.out + i, Batch(0.));
  for (std::size_t pair = 0; pair < count; ++pair) {
    double* to = frame.out + targets[pair] * length;
    const double* from = frame.b + sources[pair] * length;
    double seed[L];
    put(seed, get<L>(seeds.at(pair * L)));
    for (std::size_t i = 0; i < length; i += kWidth) {
      const Batch g = repeated<L>(seed, i), sum = load(to + i);
      store(to + i, where(g, multiply_add(g, load(from + i), sum), sum));
    }
  }
}

/// By columns, so that the entries of one do not wait for each other.
template <std::size_t L>
WORLDFORK_KERNEL void cholesky(const Instruction& instruction, double* memory, std::size_t,
                               std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t n = frame.details.dims[0], stride = n * L;
  for (std::size_t first = 0; first < frame.details.size * L; first += n * stride) {
    double* out = frame.out + first;
    const auto rest = [&](std::size_t i, std::size_t j) {
      return get<L>(frame.a + first + i * stride + j * L) -
             inner_product<L>(out + i * stride, out + j * stride, j);
    };
    for (std::size_t j = 0; j < n; ++j) {
      double* pivot = out + j * stride + j * L;
      put(pivot, rest(j, j));
      for (std::size_t r = 0; r < L; ++r) pivot[r] = pivot[r] > 0 ? __builtin_sqrt(pivot[r]) : kNaN;
      const Lanes<L> inverse = 1.0 / get<L>(pivot);
      for (std::size_t i = j + 1; i < n; ++i) {
        put(out + i * stride + j * L, rest(i, j) * inverse);
        put(out + j * stride + i * L, Lanes<L>{});
      }
    }
    for (std::size_t r = 0; r < L; ++r) {
      if (out[n * stride - L + r] > 0) continue;
      for (std::size_t i = 0; i < n * n; ++i) out[i * L + r] = kNaN;
    }
  }
}

template <std::size_t L>
WORLDFORK_KERNEL void solve_lower(const Instruction& instruction, double* memory, std::size_t,
                                  std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t n = frame.details.dims[0], length = frame.details.dims[1] * L;
  const double* lower = frame.a;
  for (std::size_t start = 0; start < frame.details.size * L;
       start += n * length, lower += n * n * L) {
    double* solved = frame.out + start;
    const double* b = frame.b + start;
    const auto entry = [&](std::size_t row, std::size_t column) {
      return lower + (row * n + column) * L;
    };
    for (std::size_t i = 0; length == L && i < n; ++i) {
      put(solved + i * L, (get<L>(b + i * L) - inner_product<L>(entry(i, 0), solved, i)) *
                              (1.0 / get<L>(entry(i, i))));
    }
    in_groups(length == L ? 0 : n, [&]<std::size_t Rows>(std::size_t first) {
      double inverses[Rows][L];
      unrolled<Rows>(
          [&](std::size_t r) { put(inverses[r], 1.0 / get<L>(entry(first + r, first + r))); });
      combine<L, Rows>(entry(first, 0), n * L, solved, first, length,
                       [&](std::size_t i, const Batch* sums) {
                         Batch x[Rows];
                         unrolled<Rows>([&](std::size_t r) {
                           x[r] = load(b + (first + r) * length + i) - sums[r];
                           for (std::size_t q = 0; q < r; ++q)
                             x[r] -= repeated<L>(entry(first + r, first + q), i) * x[q];
                           x[r] *= repeated<L>(inverses[r], i);
                           store_in_row(solved + (first + r) * length, i, length, x[r]);
                         });
                       });
    });
  }
}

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
  if (L == 1 && kForm == Form::RowSum && width >= kWideRow) {
    for (std::size_t row = 0; row < frame.details.size; ++row)
      frame.out[row] = total(along(
          frame.a + row * width, width, 0, [](Batch x) { return x; },
          [](Batch x, Batch y) { return x + y; }));
    return;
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
      double shifts[kWidth], sums[kWidth];
      for (std::size_t e = 0; e < kWidth; ++e) {
        const double top = largest(along(
            frame.a + start(e), width, -kInfinity, [](Batch x) { return x; },
            [](Batch x, Batch y) { return xsimd::max(x, y); }));
        shifts[e] = __builtin_fabs(top) < kInfinity ? top : 0;
      }
      for (std::size_t e = 0; e < kWidth; ++e) {
        sums[e] = total(along(
            frame.a + start(e), width, 0, [&](Batch x) { return exp(x - Batch(shifts[e])); },
            [](Batch x, Batch y) { return x + y; }));
      }
      return store(frame.out + i, load(shifts) + log(load(sums)));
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
    case Form::RowDots:
      return row_dots<L>;
    case Form::RowUpdates:
      return row_updates<L>;
    case Form::MatMul:
      return matmul<L>;
    case Form::Cholesky:
      return cholesky<L>;
    case Form::SolveLower:
      return solve_lower<L>;
    case Form::Recurrence:
      return recurrence<L, false>;
    case Form::TransposedRecurrence:
      return recurrence<L, true>;
    default:
      return nullptr;
  }
}

}  // namespace

const routine::LaneKernels& routine_arrays() {
  static constexpr routine::LaneKernels kKernels{[](Form form, std::size_t lanes) {
    return lanes == 1 ? find_for<1>(form) : find_for<kManyLanes>(form);
  }};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

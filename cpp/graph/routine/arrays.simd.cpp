// The kernels that need their operands whole: row operations, linear algebra and recurrences.
#include "graph/routine/lanes.hpp"
#include "worldfork/expr/scalar.hpp"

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
  Lanes<L> sum{};
  std::size_t i = 0;
  if constexpr (L == 1) {
    if (count >= 2 * kWidth) {
      Batch even(0.), odd(0.);
      for (; i + 2 * kWidth <= count; i += 2 * kWidth) {
        even = multiply_add(load(a + i), load(b + i), even);
        odd = multiply_add(load(a + i + kWidth), load(b + i + kWidth), odd);
      }
      sum = total(even + odd);
    }
  }
  for (; i < count; ++i) sum += get<L>(a + i * L) * get<L>(b + i * L);
  return sum;
}

/// Stores `finish(i, batch)` for each batch of Σ_k weights[k] rows[k], over `count` rows.
template <std::size_t L, class Finish>
void combine(double* out, const double* weights, const double* rows, std::size_t count,
             std::size_t width, const Finish& finish) {
  const std::size_t length = width * L;
  const auto strip = [&]<std::size_t Batches>(std::size_t i) {
    Batch sums[Batches];
    unrolled<Batches>([&](std::size_t j) { sums[j] = Batch(0.); });
    for (std::size_t k = 0; k < count; ++k) {
      unrolled<Batches>([&](std::size_t j) {
        const std::size_t at = i + j * kWidth;
        sums[j] =
            multiply_add(load(rows + k * length + at), repeated<L>(weights + k * L, at), sums[j]);
      });
    }
    unrolled<Batches>([&](std::size_t j) {
      const std::size_t at = i + j * kWidth;
      store_first(out + at, finish(at, sums[j]), length - at < kWidth ? length - at : kWidth);
    });
  };
  std::size_t i = 0;
  for (; i + 7 * kWidth < length; i += 8 * kWidth) strip.template operator()<8>(i);
  for (; i + 2 * kWidth < length; i += 3 * kWidth) strip.template operator()<3>(i);
  for (; i < length; i += kWidth) strip.template operator()<1>(i);
}

template <std::size_t L>
WORLDFORK_KERNEL void matmul(const Instruction& instruction, double* memory, std::size_t,
                             std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t m = frame.details.dims[0], k = frame.details.dims[1], n = frame.details.dims[2];
  const double* a = frame.a;
  const double* b = frame.b;
  for (double* out = frame.out; out < frame.out + frame.details.size * L; b += k * n * L) {
    for (std::size_t row = 0; row < m; ++row, a += k * L, out += n * L) {
      if (n == 1) {
        put(out, inner_product<L>(a, b, k));
      } else {
        combine<L>(out, a, b, k, n, [](std::size_t, Batch sum) { return sum; });
      }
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
  const std::size_t n = frame.details.dims[0], m = frame.details.dims[1];
  const double* row = frame.a;
  for (std::size_t first = 0; first < frame.details.size * L; first += n * m * L) {
    double* solved = frame.out + first;
    for (std::size_t i = 0; i < n; ++i, row += n * L) {
      const double* b = frame.b + first + i * m * L;
      double inverse[L];
      put(inverse, 1.0 / get<L>(row + i * L));
      if (m == 1) {
        put(solved + i * L, (get<L>(b) - inner_product<L>(row, solved, i)) * get<L>(inverse));
      } else {
        combine<L>(solved + i * m * L, row, solved, i, m, [&](std::size_t at, Batch sum) {
          return (load(b + at) - sum) * repeated<L>(inverse, at);
        });
      }
    }
  }
}

template <std::size_t L, Form kForm>
WORLDFORK_KERNEL void by_rows(const Instruction& instruction, double* memory, std::size_t,
                              std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t width = frame.details.dims[0];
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

/// A run may write a little past its end, where the next one starts.
template <std::size_t L>
WORLDFORK_KERNEL void copy(const Instruction& instruction, double* memory, std::size_t,
                           std::size_t) {
  double* out = memory + instruction.out.offset;
  for (std::size_t r = 0; r < instruction.details->count; ++r) {
    const Run run = instruction.details->runs[r];
    const double* from = memory + run.from;
    for (std::size_t i = 0; i < run.count; i += kWidth) {
      store(out + i, run.repeats ? repeated<L>(from, i) : load(from + i));
    }
    out += run.count;
  }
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
    case Form::Copy:
      return copy<L>;
    case Form::RowSum:
      return by_rows<L, Form::RowSum>;
    case Form::RowProduct:
      return by_rows<L, Form::RowProduct>;
    case Form::RowMax:
      return by_rows<L, Form::RowMax>;
    case Form::Cumsum:
      return by_rows<L, Form::Cumsum>;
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

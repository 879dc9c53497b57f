// Triangular factors and solves, in blocks, so that most of their work is matrix products (Golub
// and Van Loan 2013, chapters 3 and 4).
#include "graph/routine/products.hpp"
#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using namespace routine;

enum class Diagonal { Stored, Ones };

/// The lower triangle of a matrix. With both axes reversed, it is an upper one.
template <std::size_t L>
struct Triangle {
  Matrix entries;
  std::size_t order;
  Diagonal diagonal = Diagonal::Stored;

  Lanes<L> inverse(std::size_t i) const {
    return diagonal == Diagonal::Ones ? Lanes<L>{} + 1.0 : 1.0 / get<L>(entries.at(i, i));
  }
};

template <std::size_t L>
void substitute_vector(const Triangle<L>& lower, Source b, Target x) {
  const Matrix t = lower.entries;
  if (t.column == x.stride && (x.stride == L || -x.stride == L)) {
    for (std::size_t i = 0; i < lower.order; ++i) {
      const std::size_t lowest = x.stride > 0 || i == 0 ? 0 : i - 1;
      put(x[i],
          (get<L>(b[i]) - inner_product<L>(t.at(i, lowest), x[lowest], i)) * lower.inverse(i));
    }
    return;
  }
  for (std::size_t i = 0; i < lower.order; ++i) put(x[i], get<L>(b[i]));
  for (std::size_t j = 0; j < lower.order; ++j) {
    const Lanes<L> known = get<L>(x[j]) * lower.inverse(j);
    put(x[j], known);
    for (std::size_t i = j + 1; i < lower.order; ++i)
      put(x[i], get<L>(x[i]) - get<L>(t.at(i, j)) * known);
  }
}

/// Solves `lower` `x` = `b`, whose rows have `length` doubles. `b` may be `x`.
template <std::size_t L>
[[gnu::noinline]] WORLDFORK_KERNEL void substitute(const Triangle<L>& lower, Source b, Target x,
                                                   std::size_t length) {
  if (length == L) return substitute_vector(lower, b, x);
  const Matrix t = lower.entries;
  in_groups<6>(lower.order, [&]<std::size_t Rows>(std::size_t first) {
    if (first > 0)
      multiply_matrices<L>(
          {t.from(first, 0), x, x.from(first), Rows, first, length, b.from(first)});
    const Source rest = first > 0 ? Source(x.from(first)) : b;
    double inverses[Rows][L], entries[Rows][Rows][L];
    unrolled<Rows>([&](std::size_t r) {
      put(inverses[r], lower.inverse(first + r));
      for (std::size_t q = 0; q < r; ++q) put(entries[r][q], get<L>(t.at(first + r, first + q)));
    });
    for (std::size_t i = 0; i < length; i += kWidth) {
      Batch known[Rows];
      unrolled<Rows>([&](std::size_t r) {
        known[r] = load(rest[r] + i);
        for (std::size_t q = 0; q < r; ++q) known[r] -= repeated<L>(entries[r][q], i) * known[q];
        known[r] *= repeated<L>(inverses[r], i);
      });
      unrolled<Rows>([&](std::size_t r) { store_in_row(x[first + r], i, length, known[r]); });
    }
  });
}

template <std::size_t L>
WORLDFORK_KERNEL void solve_lower(const Instruction& instruction, double* memory, std::size_t,
                                  std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t n = frame.details.dims[0], length = frame.details.dims[1] * L;
  Triangle<L> lower{left_matrix(frame), n};
  Source b = right_rows(frame);
  for (double* out = frame.out; out < frame.out + frame.details.size * L;
       out += n * length, lower.entries.first += n * n * L, b.first += n * length) {
    substitute(lower, b, {out, static_cast<std::ptrdiff_t>(length)}, length);
  }
}

/// By columns, so that the entries of one do not wait for each other. `a` may be `out`.
template <std::size_t L>
void small_cholesky(Source a, Target out, std::size_t n) {
  const auto rest = [&](std::size_t i, std::size_t j) {
    return get<L>(a[i] + j * L) - inner_product<L>(out[i], out[j], j);
  };
  for (std::size_t j = 0; j < n; ++j) {
    double* pivot = out[j] + j * L;
    put(pivot, rest(j, j));
    for (std::size_t r = 0; r < L; ++r) pivot[r] = pivot[r] > 0 ? __builtin_sqrt(pivot[r]) : kNaN;
    const Lanes<L> inverse = 1.0 / get<L>(pivot);
    for (std::size_t i = j + 1; i < n; ++i) {
      put(out[i] + j * L, rest(i, j) * inverse);
      put(out[j] + i * L, Lanes<L>{});
    }
  }
}

/// The blocks below the diagonal are made above it, transposed, where products can read them.
template <std::size_t L>
void large_cholesky(Source a, Target out, std::size_t n) {
  constexpr std::size_t kPanel = 8;
  const auto panel_end = [n](std::size_t first) { return first + kPanel < n ? first + kPanel : n; };
  const Matrix transposed{out.first, L, out.stride};
  for (std::size_t first = 0; first < n; first += kPanel) {
    const std::size_t end = panel_end(first), rows = end - first;
    for (std::size_t i = first; i < n; ++i) {
      for (std::size_t j = first; j < end; ++j)
        put(out[j] + i * L, get<L>(i < j ? a[j] + i * L : a[i] + j * L));
    }
    const Target corner{out[first] + first * L, out.stride}, side{out[first] + end * L, out.stride};
    multiply_matrices<L>({transposed.from(first, 0),
                          {out[0] + first * L, out.stride},
                          corner,
                          rows,
                          first,
                          (n - first) * L,
                          corner});
    small_cholesky<L>(corner, corner, rows);
    if (end < n) substitute<L>({{corner.first, out.stride, L}, rows}, side, side, (n - end) * L);
  }
  for (std::size_t first = 0; first < n; first += kPanel) {
    for (std::size_t end = panel_end(first), i = end; i < n; ++i) {
      for (std::size_t j = first; j < end; ++j) {
        put(out[i] + j * L, get<L>(out[j] + i * L));
        put(out[j] + i * L, Lanes<L>{});
      }
    }
  }
}

template <std::size_t L>
WORLDFORK_KERNEL void cholesky(const Instruction& instruction, double* memory, std::size_t,
                               std::size_t) {
  constexpr std::size_t kLargestSmall = 20;
  const Frame<L> frame(instruction, memory);
  const std::size_t n = frame.details.dims[0], size = n * n * L;
  const auto stride = static_cast<std::ptrdiff_t>(n * L);
  for (std::size_t first = 0; first < frame.details.size * L; first += size) {
    double* out = frame.out + first;
    if (n <= kLargestSmall) {
      small_cholesky<L>({frame.a + first, stride}, {out, stride}, n);
    } else {
      large_cholesky<L>({frame.a + first, stride}, {out, stride}, n);
    }
    for (std::size_t r = 0; r < L; ++r) {
      if (out[size - L + r] > 0) continue;
      for (std::size_t i = r; i < size; i += L) out[i] = kNaN;
    }
  }
}

void exchange_rows(double* a, double* b, std::size_t length) {
  for (std::size_t i = 0; a != b && i < length; ++i) {
    const double held = a[i];
    a[i] = b[i];
    b[i] = held;
  }
}

/// Eliminates columns `first` up to `end`, at most a batch of them, from those columns alone.
void eliminate_panel(Target a, std::size_t n, std::size_t first, std::size_t end, double* pivots) {
  for (std::size_t k = first; k < end; ++k) {
    std::size_t best = k;
    double largest = 0;
    for (std::size_t i = k; i < n; ++i) {
      if (const double size = __builtin_fabs(a[i][k]); size > largest) largest = size, best = i;
    }
    pivots[k] = static_cast<double>(best);
    exchange_rows(a[k], a[best], n);
    if (a[k][k] == 0) continue;  // and so is the rest of the column
    const Batch inverse(1 / a[k][k]), pivot_row = load(a[k] + first);
    const Mask done = first_few(k - first), begun = first_few(k - first + 1);
    for (std::size_t i = k + 1; i < n; ++i) {
      const Batch row = load(a[i] + first), factor = Batch(a[i][k]) * inverse;
      store_in_row(
          a[i], first, end,
          xsimd::select(begun, xsimd::select(done, row, factor), row - factor * pivot_row));
    }
  }
}

/// The factors are laid out as worldfork/expr/lu.hpp says.
WORLDFORK_KERNEL void factorise(const Instruction& instruction, double* memory, std::size_t,
                                std::size_t) {
  const Frame<1> frame(instruction, memory);
  const std::size_t n = frame.details.dims[0];
  const auto stride = static_cast<std::ptrdiff_t>(n);
  for (std::size_t number = 0; number * n * (n + 1) < frame.details.size; ++number) {
    const Target a{frame.out + number * n * (n + 1), stride};
    __builtin_memcpy(a.first, frame.a + number * n * n, sizeof(double) * n * n);
    for (std::size_t first = 0; first < n; first += kWidth) {
      const std::size_t end = first + kWidth < n ? first + kWidth : n, width = end - first;
      eliminate_panel(a, n, first, end, a[n]);
      if (end == n) break;
      const Matrix panel{a[first] + first, stride, 1};
      const Target side{a[first] + end, stride}, rest = side.from(width);
      substitute<1>({panel, width, Diagonal::Ones}, side, side, n - end);
      multiply_matrices<1>({panel.from(width, 0), side, rest, n - end, width, n - end, rest});
    }
  }
}

template <bool kTransposed>
WORLDFORK_KERNEL void solve_factored(const Instruction& instruction, double* memory, std::size_t,
                                     std::size_t) {
  const Frame<1> frame(instruction, memory);
  const std::size_t n = frame.details.dims[0], m = frame.details.dims[1];
  const auto order = static_cast<std::ptrdiff_t>(n), stride = static_cast<std::ptrdiff_t>(m);
  __builtin_memcpy(frame.out, memory + instruction.c.offset, sizeof(double) * frame.details.size);
  for (std::size_t number = 0; number * n * m < frame.details.size; ++number) {
    const double* factors = frame.b + number * n * (n + 1);
    const Target x{frame.out + number * n * m, stride}, backwards{x[n - 1], -stride};
    const auto exchange = [&](std::size_t k) {
      exchange_rows(x[k], x[static_cast<std::ptrdiff_t>(factors[n * n + k])], m);
    };
    const Matrix lower{factors, kTransposed ? 1 : order, kTransposed ? order : 1};
    const Matrix upper{lower.at(n - 1, n - 1), -lower.row, -lower.column};
    for (std::size_t k = 0; !kTransposed && k < n; ++k) exchange(k);
    substitute<1>({lower, n, kTransposed ? Diagonal::Stored : Diagonal::Ones}, x, x, m);
    substitute<1>({upper, n, kTransposed ? Diagonal::Ones : Diagonal::Stored}, backwards, backwards,
                  m);
    for (std::size_t k = n; kTransposed && k-- > 0;) exchange(k);
  }
}

/// Lanes would pivot differently, so those of an LU factorisation have no kernel.
template <std::size_t L>
Kernel find_for(Form form) {
  switch (form) {
    case Form::Cholesky:
      return cholesky<L>;
    case Form::SolveLower:
      return solve_lower<L>;
    case Form::Factorise:
      return L == 1 ? factorise : nullptr;
    case Form::Solve:
      return L == 1 ? solve_factored<false> : Kernel{};
    case Form::SolveTransposed:
      return L == 1 ? solve_factored<true> : Kernel{};
    default:
      return nullptr;
  }
}

}  // namespace

const routine::LaneKernels& routine_factors() {
  static constexpr routine::LaneKernels kKernels{[](Form form, std::size_t lanes) {
    return lanes == 1 ? find_for<1>(form) : find_for<kManyLanes>(form);
  }};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

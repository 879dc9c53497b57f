// Matrix products. A tile of the result stays in registers while the inner axis passes (Goto and
// van de Geijn 2008). Operands are read where they lie, with no packing.
#include "graph/routine/products.hpp"

#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using namespace routine;

constexpr std::size_t kRegisters = kWidth == 8 ? 32 : 16;
/// The doubles of the right operand that are to stay in the nearest cache.
constexpr std::size_t kCached = 3072;
constexpr std::size_t kShortestPass = 64;

/// The batches in a tile of this many rows. One row needs many to hide their latency.
constexpr std::size_t widest_tile(std::size_t rows) {
  const std::size_t fitting = (kRegisters - 2) / (rows + 1);
  return rows == 1 ? 8 : fitting < 4 ? fitting : 4;
}

/// A pass over part of the inner axis. `out` = `base` + `sign` `left` `right`.
struct Pass : Product {
  double sign;
};

/// The tile that starts at row `first` and double `i`.
template <std::size_t L, std::size_t Rows, std::size_t Batches>
[[gnu::noinline]] WORLDFORK_KERNEL void tile(const Pass& pass, std::size_t first, std::size_t i) {
  Batch::register_type sums[Rows][Batches] = {};
  const double* left = pass.left.at(first, 0);
  const double* right = pass.right.first + i;
  for (std::size_t k = pass.inner; k > 0; --k) {
#pragma GCC unroll 32
    for (std::size_t s = 0; s < Rows * Batches; ++s) {
      const std::size_t row = s / Batches, at = s % Batches * kWidth;
      auto& sum = sums[row][s % Batches];
      sum = multiply_add(load(right + at), repeated<L>(left + row * pass.left.row, i + at), sum);
    }
    left += pass.left.column;
    right += pass.right.stride;
  }
  if (const Source base = pass.base; base.first) {
#pragma GCC unroll 32
    for (std::size_t s = 0; s < Rows * Batches; ++s) {
      auto& sum = sums[s / Batches][s % Batches];
      sum = multiply_add(Batch(pass.sign), sum,
                         load(base[first + s / Batches] + i + s % Batches * kWidth));
    }
  }
  const Target out{pass.out[first] + i, pass.out.stride};
  const std::size_t length = pass.length - i;
#pragma GCC unroll 32
  for (std::size_t s = 0; s < Rows * Batches; ++s) {
    const std::size_t row = s / Batches, j = s % Batches;
    if (j + 1 < Batches) {
      store(out[row] + j * kWidth, sums[row][j]);
    } else {
      store_in_row(out[row], j * kWidth, length, sums[row][j]);
    }
  }
}

template <std::size_t L, std::size_t Rows, std::size_t Most = widest_tile(Rows)>
WORLDFORK_INLINE void tile_of(std::size_t batches, const Pass& pass, std::size_t first,
                              std::size_t i) {
  if (batches == Most) return tile<L, Rows, Most>(pass, first, i);
  if constexpr (Most > 1) tile_of<L, Rows, Most - 1>(batches, pass, first, i);
}

template <std::size_t L>
void make_pass(const Pass& pass) {
  const std::size_t batches = (pass.length + kWidth - 1) / kWidth;
  const auto band = [&]<std::size_t Rows>(std::size_t first) {
    constexpr std::size_t kMost = widest_tile(Rows);
    for (std::size_t done = 0; done < batches;) {
      // The last two tiles share what is left, so that neither is too narrow to be busy.
      const std::size_t left = batches - done;
      const std::size_t count = left <= kMost ? left : left < 2 * kMost ? (left + 1) / 2 : kMost;
      tile_of<L, Rows>(count, pass, first, done * kWidth);
      done += count;
    }
  };
  std::size_t first = 0;
  for (; batches <= widest_tile(8) && first + 8 <= pass.rows; first += 8)
    band.template operator()<8>(first);
  for (; first + 6 <= pass.rows && first + 8 != pass.rows; first += 6)
    band.template operator()<6>(first);
  in_groups<4>(pass.rows, band, first);
}

/// For each of `Rows` pairs of rows of `length` doubles, puts their inner product in `out`.
template <std::size_t L, std::size_t Rows, class Left, class Right>
WORLDFORK_INLINE void inner_products(const Left& left, const Right& right, std::size_t length,
                                     double* out) {
  constexpr std::size_t kParts = L > kWidth ? L / kWidth : 1;
  for (std::size_t part = 0; part < kParts; ++part) {
    Batch sums[Rows];
    unrolled<Rows>([&](std::size_t r) { sums[r] = Batch(0.); });
    std::size_t i = part * kWidth;
    for (; i + kWidth <= length; i += kParts * kWidth) {
      unrolled<Rows>([&](std::size_t r) {
        sums[r] = multiply_add(load(left(r) + i), load(right(r) + i), sums[r]);
      });
    }
    if (i < length) {
      unrolled<Rows>([&](std::size_t r) {
        sums[r] +=
            xsimd::select(first_few(length - i), load(left(r) + i) * load(right(r) + i), Batch(0.));
      });
    }
    if constexpr (L == 1 && Rows % kWidth == 0) {
      unrolled<Rows / kWidth>(
          [&](std::size_t j) { store(out + j * kWidth, totals(sums + j * kWidth)); });
      return;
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

template <std::size_t L>
constexpr std::size_t kDotsAtOnce = L == 1 ? 8 : 4;

/// `a` has rows that are runs, and `x` is one.
template <std::size_t L>
void times_vector(Matrix a, const double* x, std::size_t rows, std::size_t inner, double* out) {
  if (L == 1 ? inner < 3 : inner * L < 2 * kWidth) {
    for (std::size_t row = 0; row < rows; ++row)
      put(out + row * L, inner_product<L>(a.at(row, 0), x, inner));
    return;
  }
  in_groups<kDotsAtOnce<L>>(rows, [&]<std::size_t Rows>(std::size_t first) {
    inner_products<L, Rows>([&](std::size_t r) { return a.at(first + r, 0); },
                            [&](std::size_t) { return x; }, inner * L, out + first * L);
  });
}

template <std::size_t L>
WORLDFORK_KERNEL void matmul(const Instruction& instruction, double* memory, std::size_t,
                             std::size_t) {
  constexpr auto kNext = static_cast<std::ptrdiff_t>(L);
  const Frame<L> frame(instruction, memory);
  const std::size_t m = frame.details.dims[0], k = frame.details.dims[1];
  const std::size_t length = frame.details.dims[2] * L;
  Matrix a = left_matrix(frame);
  Source b = right_rows(frame);
  for (double* out = frame.out; out < frame.out + frame.details.size * L;
       out += m * length, a.first += m * k * L, b.first += k * length) {
    const Target rows{out, static_cast<std::ptrdiff_t>(length)};
    if (length == L && a.row == kNext && m > 1) {  // The columns of `a` are runs.
      multiply_matrices<L>({{b.first, 0, b.stride}, {a.first, a.column}, rows, 1, k, m * L});
    } else if (length == L && a.column == kNext && b.stride == kNext) {
      times_vector<L>(a, b.first, m, k, out);
    } else {
      multiply_matrices<L>({a, b, rows, m, k, length});
    }
  }
}

template <std::size_t L>
WORLDFORK_KERNEL void row_dots(const Instruction& instruction, double* memory, std::size_t,
                               std::size_t) {
  const Frame<L> frame(instruction, memory);
  const std::size_t length = frame.details.dims[0] * L;
  const std::uint32_t *left = frame.details.paired[0], *right = frame.details.paired[1];
  in_groups<kDotsAtOnce<L>>(frame.details.count, [&]<std::size_t Rows>(std::size_t first) {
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

template <std::size_t L>
Kernel find_for(Form form) {
  switch (form) {
    case Form::RowDots:
      return row_dots<L>;
    case Form::RowUpdates:
      return row_updates<L>;
    case Form::MatMul:
      return matmul<L>;
    default:
      return nullptr;
  }
}

template <std::size_t L>
[[gnu::noinline]] void multiply_in_passes(const Product& product) {
  Pass pass{product, product.base.first ? -1.0 : 1.0};
  if (product.rows <= 8 || product.inner < 2 * kShortestPass) return make_pass<L>(pass);
  const std::size_t cached = kCached / product.length;
  const std::size_t most = cached < kShortestPass ? kShortestPass : cached;
  for (std::size_t done = 0; done < product.inner; done += pass.inner) {
    pass.inner = product.inner - done < most + most / 2 ? product.inner - done : most;
    pass.left = product.left.from(0, done);
    pass.right = product.right.from(done);
    make_pass<L>(pass);
    pass.base = product.out;
  }
}

}  // namespace

template <>
void multiply_matrices<1>(const Product& product) {
  multiply_in_passes<1>(product);
}
template <>
void multiply_matrices<kManyLanes>(const Product& product) {
  multiply_in_passes<kManyLanes>(product);
}

const routine::LaneKernels& routine_products() {
  static constexpr routine::LaneKernels kKernels{[](Form form, std::size_t lanes) {
    return lanes == 1 ? find_for<1>(form) : find_for<kManyLanes>(form);
  }};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

// The kernels that can share a sweep with elementwise ones: reductions, gathers, and products with
// a data matrix. A reduction keeps partial sums from tile to tile and folds them after the last.
#include "graph/routine/lanes.hpp"
#include "simd/math.hpp"

namespace worldfork::WORLDFORK_ISA {
namespace {

using namespace routine;

struct Strands {
  Batch of[kStrands];

  explicit Strands(double value = 0) {
    unrolled<kStrands>([&](std::size_t s) { of[s] = Batch(value); });
  }
  /// Merges the strands that hold the same lanes, so that the first of them make one block.
  template <class Merge>
  void merge(const Merge& both) {
    if constexpr (kWidth >= 4) of[0] = both(of[0], of[2]), of[1] = both(of[1], of[3]);
    if constexpr (kWidth >= 8) of[0] = both(of[0], of[1]);
  }
};
constexpr std::size_t kParts = kBlock / kWidth;

/// Calls `body(i, strand, padded)` on each batch. `padded(x, fill)` replaces the junk in `x`.
template <class Body>
void sweep(std::size_t begin, std::size_t end, const Body& body) {
  std::size_t i = begin;
  for (; i + kStrands * kWidth <= end; i += kStrands * kWidth) {
    unrolled<kStrands>(
        [&](std::size_t s) { body(i + s * kWidth, s, [](Batch x, double) { return x; }); });
  }
  unrolled<kStrands>([&](std::size_t s) {
    const std::size_t at = i + s * kWidth;
    if (at >= end) return;
    const Mask real = first_few(end - at);
    body(at, s, [real](Batch x, double fill) { return xsimd::select(real, x, Batch(fill)); });
  });
}

/// Adds merged strands to the block of partial sums, which the first tile starts.
void deposit(double* block, const Strands& sums, std::size_t begin) {
  unrolled<kParts>([&](std::size_t s) {
    store(block + s * kWidth, begin == 0 ? sums.of[s] : sums.of[s] + load(block + s * kWidth));
  });
}

template <std::size_t L>
void conclude(const Instruction& instruction, double* memory, const Strands& sums,
              std::size_t begin, std::size_t end) {
  double* block = memory + instruction.out.offset;
  deposit(block, sums, begin);
  if (end == instruction.length) fill_block<L>(block, block_total<L>(block));
}

/// Sums `term(i)` over the batches.
template <std::size_t L, class Term>
void reduce(const Instruction& instruction, double* memory, std::size_t begin, std::size_t end,
            const Term& term) {
  Strands sums(0);
  sweep(begin, end,
        [&](std::size_t i, std::size_t s, auto padded) { sums.of[s] += padded(term(i), 0); });
  sums.merge(add);
  conclude<L>(instruction, memory, sums, begin, end);
}

template <std::size_t L>
WORLDFORK_KERNEL void sum_all(const Instruction& instruction, double* memory, std::size_t begin,
                              std::size_t end) {
  const Cursor a(memory, instruction.a);
  reduce<L>(instruction, memory, begin, end, [&](std::size_t i) { return a[i]; });
}

template <std::size_t L>
WORLDFORK_KERNEL void dot(const Instruction& instruction, double* memory, std::size_t begin,
                          std::size_t end) {
  const Cursor a(memory, instruction.a), b(memory, instruction.b);
  reduce<L>(instruction, memory, begin, end, [&](std::size_t i) { return a[i] * b[i]; });
}

template <std::size_t L>
WORLDFORK_KERNEL void check_within(const Instruction& instruction, double* memory,
                                   std::size_t begin, std::size_t end) {
  const Cursor a(memory, instruction.a);
  const Batch low(memory[instruction.b.offset]), high(memory[instruction.c.offset]);
  reduce<L>(instruction, memory, begin, end, [&](std::size_t i) {
    return xsimd::select((a[i] >= low) & (a[i] <= high), Batch(0.), Batch(-kInfinity));
  });
}

/// A sum of logarithms is the logarithm of a product, with the exponents summed apart. A tile is
/// too short for the product of its mantissas to overflow.
template <std::size_t L>
WORLDFORK_KERNEL void sum_log(const Instruction& instruction, double* memory, std::size_t begin,
                              std::size_t end) {
  constexpr std::uint64_t kMantissa = (1ULL << 52) - 1;
  const Cursor a(memory, instruction.a);
  Strands products(1), sums(0);
  sweep(begin, end, [&](std::size_t i, std::size_t s, auto padded) {
    Batch x = padded(a[i], 1);
    const Mask ordinary = (x >= Batch(0x1p-1022)) & (x < Batch(kInfinity));
    if (!xsimd::all(ordinary)) [[unlikely]] {
      sums.of[s] += xsimd::select(ordinary, Batch(0.), log(x) / Batch(M_LN2));
      x = xsimd::select(ordinary, x, Batch(1.));
    }
    products.of[s] *= from_bits((bits_of(x) & kMantissa) | bits_of(Batch(1.)));
    sums.of[s] += from_bits((bits_of(x) >> 52) | bits_of(Batch(0x1p52))) - Batch(0x1p52 + 1023);
  });
  products.merge(multiply);
  sums.merge(add);
  unrolled<kParts>([&](std::size_t s) {
    sums.of[s] = multiply_add(sums.of[s], Batch(M_LN2), log_ordinary(products.of[s]));
  });
  conclude<L>(instruction, memory, sums, begin, end);
}

/// softplus(x) = max(x, 0) + log(1 + e) and expit(x) share e = exp(-|x|), and the logarithms merge.
template <std::size_t L>
WORLDFORK_KERNEL void sum_softplus(const Instruction& instruction, double* memory,
                                   std::size_t begin, std::size_t end) {
  const Cursor a(memory, instruction.a), slope(memory, instruction.c);
  Strands products(1), sums(0);
  sweep(begin, end, [&](std::size_t i, std::size_t s, auto padded) {
    const Batch x = padded(a[i], 0), e = exp(negate(abs(x))), factor = Batch(1.) + e;
    const Mask negative = x < Batch(0.);
    products.of[s] *= padded(factor, 1);
    sums.of[s] += xsimd::select(negative, Batch(0.), x);
    store(slope.at(i), xsimd::select(negative, e, Batch(1.)) / factor);
  });
  products.merge(multiply);
  sums.merge(add);
  unrolled<kParts>([&](std::size_t s) { sums.of[s] += log_ordinary(products.of[s]); });
  conclude<L>(instruction, memory, sums, begin, end);
}

/// (1 + p)(1 + q) - 1. In a product that is held less one, tiny terms keep their digits.
Batch compound(Batch p, Batch q) { return multiply_add(p, Batch(1.) + q, q); }

template <std::size_t L>
WORLDFORK_KERNEL void sum_log1p(const Instruction& instruction, double* memory, std::size_t begin,
                                std::size_t end) {
  constexpr double kLargestTerm = 1e4;  // to the power of a tile's blocks, it is finite
  static_assert(kTile / kBlock <= 64);
  const Cursor a(memory, instruction.a);
  Strands excesses(0), sums(0);
  sweep(begin, end, [&](std::size_t i, std::size_t s, auto padded) {
    Batch x = padded(a[i], 0);
    const Mask ordinary = (x >= Batch(0.)) & (x <= Batch(kLargestTerm));
    if (!xsimd::all(ordinary)) [[unlikely]] {
      sums.of[s] += xsimd::select(ordinary, Batch(0.), log1p(x));
      x = xsimd::select(ordinary, x, Batch(0.));
    }
    excesses.of[s] = compound(excesses.of[s], x);
  });
  excesses.merge(compound);
  sums.merge(add);
  unrolled<kParts>([&](std::size_t s) { sums.of[s] += log1p(excesses.of[s]); });
  conclude<L>(instruction, memory, sums, begin, end);
}

/// Any value may be such a sum, so tiny terms must keep their digits.
template <std::size_t L>
WORLDFORK_KERNEL void sum_softplus_alone(const Instruction& instruction, double* memory,
                                         std::size_t begin, std::size_t end) {
  const Cursor a(memory, instruction.a);
  Strands excesses(0), sums(0);
  sweep(begin, end, [&](std::size_t i, std::size_t s, auto padded) {
    const Batch x = padded(a[i], 0);
    excesses.of[s] = compound(excesses.of[s], padded(exp(negate(abs(x))), 0));
    sums.of[s] += xsimd::select(x < Batch(0.), Batch(0.), x);
  });
  excesses.merge(compound);
  sums.merge(add);
  unrolled<kParts>([&](std::size_t s) { sums.of[s] += log1p(excesses.of[s]); });
  conclude<L>(instruction, memory, sums, begin, end);
}

template <std::size_t L>
WORLDFORK_KERNEL void collect(const Instruction& instruction, double* memory, std::size_t begin,
                              std::size_t end) {
  const Cursor out(memory, instruction.out);
  const Pattern* pattern = instruction.details->patterns + begin / kBlock;
  const std::uint32_t* offsets = instruction.details->offsets;
  for (std::size_t i = begin; i < end; i += kBlock, ++pattern) {
    const auto fill = [to = out.at(i)](const auto& batch_at) {
      unrolled<kParts>([&](std::size_t s) { store(to + s * kWidth, batch_at(s * kWidth)); });
    };
    const auto [first, kind] = *pattern;
    if (kind == Pattern::kConsecutive) {
      fill([from = memory + first](std::size_t j) { return load(from + j); });
    } else if (kind == Pattern::kRepeated) {
      fill([from = memory + first](std::size_t j) { return repeated<L>(from, j); });
    } else {
      fill([memory, from = offsets + kind](std::size_t j) {
        return gathered<L>([&](std::size_t e) { return memory + from[j / L + e]; }, j);
      });
    }
  }
}

template <std::size_t L>
WORLDFORK_KERNEL void scatter(const Instruction& instruction, double* memory, std::size_t begin,
                              std::size_t end) {
  const Details& details = *instruction.details;
  const Cursor a(memory, instruction.a);
  double* out = memory + instruction.out.offset;
  const auto add_to = [memory](std::uint32_t offset, const Lanes<L>& x) {
    put(memory + offset, get<L>(memory + offset) + x);
  };
  for (std::size_t i = 0; begin == 0 && i < details.size * L; i += kWidth)
    store(out + i, Batch(0.));
  const Pattern* pattern = details.patterns + begin / kBlock;
  const std::uint32_t* offsets = details.offsets;
  for (std::size_t i = begin; i < end; i += kBlock, ++pattern) {
    const double* block = a.at(i);
    const std::uint32_t kind = pattern->kind;
    if (kind == Pattern::kConsecutive) {
      double* to = memory + pattern->first;
      for (std::size_t j = 0; j < kBlock; j += kWidth)
        store(to + j, load(to + j) + load(block + j));
    } else if (kind == Pattern::kRepeated) {
      add_to(pattern->first, block_total<L>(block));
    } else if (i + kBlock <= end) {
      unrolled<kBlock / L>(
          [&](std::size_t e) { add_to(offsets[kind + e], get<L>(block + e * L)); });
    } else {
      for (std::size_t e = 0; i + e * L < end; ++e)
        add_to(offsets[kind + e], get<L>(block + e * L));
    }
  }
  if (details.size == 1 && end == instruction.length) fill_block<L>(out, get<L>(out));
}

template <std::size_t L>
WORLDFORK_KERNEL void columns(const Instruction& instruction, double* memory, std::size_t begin,
                              std::size_t end) {
  constexpr std::size_t kBatches = kChunk / kWidth;
  const Cursor out(memory, instruction.out);
  const double* weights = memory + instruction.a.offset;
  const std::size_t count = instruction.details->count;
  const double* column = instruction.details->matrix + begin * count;
  for (std::size_t i = begin; i < end; i += kChunk) {
    Batch sums[kBatches];
    unrolled<kBatches>([&](std::size_t j) { sums[j] = Batch(0.); });
    for (std::size_t k = 0; k < count; ++k, column += kChunk) {
      unrolled<kBatches>([&](std::size_t j) {
        sums[j] = multiply_add(load(column + j * kWidth), repeated<L>(weights + k * L, j * kWidth),
                               sums[j]);
      });
    }
    double* chunk = out.at(i);
    unrolled<kBatches>([&](std::size_t j) { store(chunk + j * kWidth, sums[j]); });
  }
}

template <std::size_t L>
WORLDFORK_KERNEL void column_dots(const Instruction& instruction, double* memory, std::size_t begin,
                                  std::size_t end) {
  const Cursor a(memory, instruction.a);
  const std::size_t count = instruction.details->count;
  double* out = memory + instruction.out.offset;
  in_groups<kWidth / 2>(count, [&]<std::size_t Columns>(std::size_t first) {
    const double* const matrix = instruction.details->matrix + first * kChunk;
    Strands sums[Columns];
    sweep(begin, end, [&](std::size_t i, std::size_t s, auto padded) {
      const std::size_t start = i - s * kWidth;
      const double* entries =
          matrix + (start - start % kChunk) * count + start % kChunk + s * kWidth;
      const Batch x = padded(load(a.at(start) + s * kWidth), 0);
      unrolled<Columns>([&](std::size_t k) {
        sums[k].of[s] = multiply_add(load(entries + k * kChunk), x, sums[k].of[s]);
      });
    });
    unrolled<Columns>([&](std::size_t k) {
      sums[k].merge(add);
      double* block = memory + instruction.c.offset + (first + k) * kBlock;
      deposit(block, sums[k], begin);
      if (end == instruction.length) put(out + (first + k) * L, block_total<L>(block));
    });
  });
}

template <std::size_t L>
Kernel find_for(Form form) {
  switch (form) {
    case Form::Total:
      return sum_all<L>;
    case Form::Dot:
      return dot<L>;
    case Form::TotalLog:
      return sum_log<L>;
    case Form::TotalLog1p:
      return sum_log1p<L>;
    case Form::TotalSoftplus:
      return sum_softplus<L>;
    case Form::TotalSoftplusAlone:
      return sum_softplus_alone<L>;
    case Form::Within:
      return check_within<L>;
    case Form::Collect:
      return collect<L>;
    case Form::Scatter:
      return scatter<L>;
    case Form::Columns:
      return columns<L>;
    case Form::ColumnDots:
      return column_dots<L>;
    default:
      return nullptr;
  }
}

}  // namespace

const routine::LaneKernels& routine_sweeps() {
  static constexpr routine::LaneKernels kKernels{[](Form form, std::size_t lanes) {
    return lanes == 1 ? find_for<1>(form) : find_for<kManyLanes>(form);
  }};
  return kKernels;
}

}  // namespace worldfork::WORLDFORK_ISA

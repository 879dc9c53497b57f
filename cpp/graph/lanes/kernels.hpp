// The vector kernels of the lane machine. Each runs one operation over a tile of lanes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/dispatch.hpp"
#include "worldfork/expr/op.hpp"

namespace worldfork {
namespace lanes {

/// Kernels run over a multiple of this many lanes, which every vector width divides.
inline constexpr std::size_t kGroup = 8;
constexpr std::size_t padded(std::size_t lanes) { return (lanes + kGroup - 1) / kGroup * kGroup; }

/// A value has a row for each element. Row `r` of lane `i` is `data[r * row_step + i]`, or
/// `data[r * row_step]` in every lane if it is `shared`.
struct Operand {
  const double* data;
  std::size_t row_step;
  bool shared;
};

/// The arguments of a kernel. An elementwise result may overwrite an operand of its own size.
struct Sweep {
  double* result;  ///< `rows` rows of `lanes`, end to end.
  std::size_t rows;
  std::size_t lanes;
  Operand operands[3];
  /// The operation's `Dims`; for a gather, the first is the number of rows to choose from, and
  /// the second is 1 if every index is known to be one of them.
  std::size_t dims[3];
  /// Noise at row `r` of lane `i` comes from word `counter + r * row_count + i * lane_count`.
  std::uint64_t key, counter, row_count, lane_count;
};

using Kernel = void (*)(const Sweep&);

// clang-format off
// Elementwise operations beyond those of `Op`, as X(Name, function, arity).
#define WORLDFORK_FUSED_OPS(X) \
  X(Copy, copy, 1) \
  X(MultiplyAdd, multiply_add, 3)           /* a b + c */ \
  X(MultiplySubtract, multiply_subtract, 3) /* a b - c */ \
  X(SubtractProduct, subtract_product, 3)   /* c - a b */ \
  X(SquareAdd, square_add, 3)               /* a² b + c */ \
  X(SquareSubtract, square_subtract, 3)     /* a² b - c */ \
  X(Weigh, weigh, 2)                        /* the log weight a plus b, unless a is -inf */ \
  X(Require, require, 2)                    /* a, or NaN if b is false and a is not -inf */ \
  X(RequireLess, require_less, 3)           /* the same, of b < c */ \
  X(RequireAtMost, require_at_most, 3)      /* of b ≤ c */ \
  X(RequireSmaller, require_smaller, 3)     /* of |b| < c */ \
  X(Tally, tally, 3)                        /* a plus b, unless the log weight c is -inf */

// Those of `Op` that cost less than loading and storing their operands.
#define WORLDFORK_LIGHT_OPS(X) \
  X(Negate, negate, 1) X(Abs, abs, 1) X(Not, logical_not, 1) X(Add, add, 2) \
  X(Subtract, subtract, 2) X(Multiply, multiply, 2) X(Divide, divide, 2) X(Minimum, minimum, 2) \
  X(Maximum, maximum, 2) X(Less, less, 2) X(LessEqual, less_equal, 2) X(Equal, equal, 2) \
  X(And, logical_and, 2) X(Or, logical_or, 2) X(Where, where, 3)

#define WORLDFORK_NAME(Name, function, arity) Name,
enum class Fused : std::uint8_t { WORLDFORK_FUSED_OPS(WORLDFORK_NAME) };
/// The operations that can be in a chain.
enum class Light : std::uint8_t {
  WORLDFORK_LIGHT_OPS(WORLDFORK_NAME) WORLDFORK_FUSED_OPS(WORLDFORK_NAME)
};
#undef WORLDFORK_NAME
// clang-format on

/// An operand in memory. At row `r` of a pass, its row `first_row + (r & row_mask)` is read.
struct Term {
  std::uint32_t place, first_row, row_mask;
  bool operator==(const Term&) const = default;
};

/// One step of a chain. It replaces the value that the chain holds, or stores it in its first term.
struct Link {
  static constexpr std::uint32_t kTake = 0, kPut = 2, kPutLast = 3, kFirstLight = 4;
  static constexpr std::uint32_t kCodes =
      kFirstLight + 12 * (static_cast<std::uint32_t>(Light::Tally) + 1);
  /// Of an operation whose operand `held` is the chain's value. The terms are the others.
  static constexpr std::uint32_t code_of(Light light, std::size_t held) {
    return kFirstLight +
           4 * (3 * static_cast<std::uint32_t>(light) + static_cast<std::uint32_t>(held));
  }

  std::uint32_t
      code;  ///< One of the above, plus 1 if the first term is shared, and 2 if the second.
  Term terms[2];
  bool operator==(const Link&) const = default;
};

/// What became of some lanes' log weights.
struct Fate {
  bool failed;  ///< One is NaN or +inf.
  bool zeroed;  ///< One has just become -inf.
};

struct ElementwiseKernels {
  Kernel plain[static_cast<std::size_t>(Op::Constant)];
  Kernel fused[static_cast<std::size_t>(Fused::Tally) + 1];
  /// `count` is a multiple of `kGroup`.
  Fate (*fate)(const double* before, const double* after, std::size_t count);
};

struct ChainKernels {
  /// Runs `links`, up to a `kPutLast`, on `lanes` of each of `rows`. Place `p` begins at `at[p]`,
  /// and unless it is shared its rows are `width` apart.
  void (*run)(const Link* links, const double* const* at, std::size_t width, std::size_t rows,
              std::size_t lanes);
};

struct ArrayKernels {
  Kernel gather, sum, product, max, cumsum, matmul, cholesky, solve_lower;
  double (*total)(const double* values, std::size_t count);
  /// `to[i] = from[rows[i]]`.
  void (*permute)(double* to, const double* from, const std::uint32_t* rows, std::size_t count);
  /// Copies `from`, and gives its largest entry.
  std::uint32_t (*copy_rows)(std::uint32_t* to, const std::uint32_t* from, std::size_t count);
};

/// By `Op`, from `Op::Uniform` on.
struct NoiseKernels {
  Kernel draw[5];
};

}  // namespace lanes

WORLDFORK_DISPATCH(lanes::ElementwiseKernels, lane_elementwise_kernels)
WORLDFORK_DISPATCH(lanes::ChainKernels, lane_chain_kernels)
WORLDFORK_DISPATCH(lanes::ArrayKernels, lane_array_kernels)
WORLDFORK_DISPATCH(lanes::NoiseKernels, lane_noise_kernels)

}  // namespace worldfork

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
  /// The operation's `Dims`; for a gather, the first is the number of rows to choose from.
  std::size_t dims[3];
  /// Noise at row `r` of lane `i` comes from word `counter + r * row_count + i * lane_count`.
  std::uint64_t key, counter, row_count, lane_count;
};

using Kernel = void (*)(const Sweep&);

/// Elementwise operations beyond those of `Op`.
enum class Fused : std::uint8_t {
  Copy,
  MultiplyAdd,       ///< a b + c
  MultiplySubtract,  ///< a b - c
  SubtractProduct,   ///< c - a b
  SquareAdd,         ///< a² b + c
  SquareSubtract,    ///< a² b - c
  Weigh,             ///< The log weight a plus b, unless a is -inf.
  Require,           ///< The log weight a, or NaN if b is false and a is not -inf.
  RequireLess,       ///< The same, of b < c.
  RequireAtMost,     ///< Of b ≤ c.
  RequireSmaller,    ///< Of |b| < c.
  Tally,             ///< a plus b, unless the log weight c is -inf.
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
WORLDFORK_DISPATCH(lanes::ArrayKernels, lane_array_kernels)
WORLDFORK_DISPATCH(lanes::NoiseKernels, lane_noise_kernels)

}  // namespace worldfork

// What the interpreter of a `Routine` runs.
//
// All values live in one array of doubles. With L lanes, element e of lane r of a value is at
// e L + r. A value of one element fills a whole block with copies of its lanes, so an elementwise
// kernel sees only blocks, whatever L is. What lies between a value's end and its block's is junk.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/dispatch.hpp"
#include "worldfork/expr/op.hpp"

namespace worldfork::routine {

inline constexpr std::size_t kBlock = 8;
/// The lanes of a routine that has more than one.
inline constexpr std::size_t kManyLanes = 4;
/// The doubles of a value that a sweep has in hand at once.
inline constexpr std::size_t kTile = 512;
/// A data matrix is stored in chunks of this many doubles from each column in turn.
inline constexpr std::size_t kChunk = 32;

/// Double `i` of a value is at `offset + (i & mask)`. The mask makes a single element repeat, and
/// lets a value that never leaves its sweep reuse one tile.
struct Place {
  std::uint32_t offset = 0;
  std::uint32_t mask = 0;
};

/// Where the elements of one block are gathered from, or scattered to.
struct Pattern {
  static constexpr std::uint32_t kConsecutive = ~0U;
  static constexpr std::uint32_t kRepeated = ~1U;

  std::uint32_t first;  ///< The offset of the first.
  std::uint32_t kind;   ///< One of the above, or where `Details::offsets` lists them all.
};

/// Where a matrix lies in a value: its first entry, and the elements from one to the next.
struct Strides {
  std::uint32_t first = 0;
  std::int32_t row = 0;
  std::int32_t column = 0;
};

/// `sign` a b, where b may be absent.
struct Addend {
  std::uint32_t a, b;
  double sign;
  bool is_product;
};

/// What only some kernels need.
struct Details {
  std::size_t size = 0;      ///< Elements in the result.
  std::size_t dims[3] = {};  ///< For an operation on rows: the width and the rows.
  std::size_t count = 0;     ///< Of columns or coefficients.
  const Pattern* patterns = nullptr;
  const std::uint32_t* offsets = nullptr;
  const std::int32_t* parents = nullptr;  ///< Null for a chain, in which each follows the last.

  const std::uint32_t* paired[2] = {};  ///< For `count` pairs of rows: which they are.
  const Place* places = nullptr;
  const Addend* addends = nullptr;
  const double* matrix = nullptr;
  Strides left = {}, right = {};  ///< Of the operands of a product or a triangular solve.
};

struct Instruction;
/// Does its work on doubles `begin` up to `end` of the instruction's length.
using Kernel = void (*)(const Instruction&, double* memory, std::size_t begin, std::size_t end);

struct Instruction {
  Kernel kernel = nullptr;
  Place out, a, b, c;  ///< Some kernels put a second result, or partial sums, in `c`.
  std::uint32_t length = 0;
  const Details* details = nullptr;
};

enum class Form : std::uint8_t {
  Elementwise,
  MultiplyAdd,       ///< a b + c.
  MultiplySubtract,  ///< a b - c.
  SubtractProduct,   ///< c - a b.
  Weigh,             ///< a b, and 0 where a is 0.
  TanhSlope,         ///< a (c - b b).
  Total,
  Dot,
  TotalLog,
  TotalLog1p,
  TotalSoftplus,  ///< With expit(a) in `c`.
  TotalSoftplusAlone,
  Within,
  Collect,  ///< Elements from anywhere in memory.
  Addends,  ///< A sum of single elements and of their products.
  Scatter,
  Columns,     ///< A data matrix times the short vector `a`.
  ColumnDots,  ///< The long vector `a` times a data matrix.
  RowSum,
  RowProduct,
  RowMax,
  LogSumExp,
  Shares,
  Cumsum,
  RowDots,
  RowUpdates,
  MatMul,
  Cholesky,
  SolveLower,
  Factorise,
  Solve,
  SolveTransposed,
  Recurrence,
  TransposedRecurrence,
  Plain,  ///< The operation's plain definition, lane by lane.
  Alias,  ///< A run of another value; it needs no instruction.
};

/// Each gives null for a form that another serves.
struct ElementwiseKernels {
  Kernel (*find)(Form form, Op op, const Instruction& instruction);
};
struct LaneKernels {
  Kernel (*find)(Form form, std::size_t lanes);
};
/// Between `kManyLanes` rows of `size` elements, one after another, and a value with those lanes.
struct PortKernels {
  void (*interleave)(const double* rows, std::size_t size, double* value);
  void (*separate)(const double* value, std::size_t size, double* rows);
};

}  // namespace worldfork::routine

namespace worldfork {
WORLDFORK_DISPATCH(routine::ElementwiseKernels, routine_elementwise)
WORLDFORK_DISPATCH(routine::LaneKernels, routine_sweeps)
WORLDFORK_DISPATCH(routine::PortKernels, routine_ports)
WORLDFORK_DISPATCH(routine::LaneKernels, routine_rows)
WORLDFORK_DISPATCH(routine::LaneKernels, routine_products)
WORLDFORK_DISPATCH(routine::LaneKernels, routine_factors)
}  // namespace worldfork

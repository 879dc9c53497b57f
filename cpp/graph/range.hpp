// Interval arithmetic over the operations of a tape.
#pragma once

#include <span>

#include "worldfork/expr/op.hpp"
#include "worldfork/expr/scalar.hpp"

namespace worldfork {

/// What is known of every element of a value. The default knows nothing.
struct Range {
  double low = -kInfinity;  ///< Both bounds are inclusive.
  double high = kInfinity;
  bool nan = true;     ///< Whether it may be NaN, of which the other fields say nothing.
  bool whole = false;  ///< Whether it equals its floor.
  /// Whether it varies continuously, so that nothing hangs on its last bit. Counts, clipped values
  /// and given values do not: they sit exactly on thresholds and on the edges of supports.
  bool continuous = false;

  static Range of(std::span<const double> elements);
  /// Any finite real number, varying continuously.
  static Range real();

  bool operator==(const Range&) const = default;
  bool finite() const { return !nan && low > -kInfinity && high < kInfinity; }
  bool excludes_zero() const { return low > 0 || high < 0; }
  bool boolean() const { return !nan && whole && low >= 0 && high <= 1; }
};

/// No draw of `Op::Normal` is larger in magnitude.
inline constexpr double kLargestNormal = 14;

/// The range of an operation's result. `first_size` is the size of its first operand.
Range range_of(Op op, const Dims& dims, std::span<const Range> operands, std::size_t first_size);

}  // namespace worldfork

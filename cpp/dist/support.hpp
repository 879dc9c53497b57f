// Membership of a support, and the small array helpers that array-valued laws share.
#pragma once

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// How far a sum may be from one, or a matrix from symmetric, through rounding alone.
inline constexpr double kRoundingTolerance = 1e-5;

/// One truth value for each event of `value`, whose last `event_rank` axes are an event.
Expr contains(const Support& support, const Expr& value, int event_rank);

/// Some value in the support, with events of shape `event`.
Expr interior(const Support& support, const Shape& event);

/// Each over the last axis, or the last two.
Expr is_simplex(const Expr& x);
Expr is_increasing(const Expr& x);
Expr is_symmetric(const Expr& matrix);
/// Lower triangular and finite, with a positive diagonal.
Expr is_factor(const Expr& matrix);

/// `maximum` and `minimum` of two bounds, which keep an infinite result concrete.
Expr highest(const Expr& a, const Expr& b);
Expr lowest(const Expr& a, const Expr& b);

/// All but the last `axes` axes.
inline Shape leading(const Shape& shape, int axes) { return shape.slice(0, shape.rank() - axes); }
/// `rank` axes of length one.
Shape ones(int rank);
/// Entry `index` of the last axis, without that axis.
Expr column(const Expr& x, std::int64_t index);
/// With one more entry at the start or the end of the last axis.
Expr prepend(double first, const Expr& x);
Expr append(const Expr& x, double last);
/// Each entry of the last axis plus those after it.
Expr suffix_sums(const Expr& x);
/// Column number minus row number, for a square matrix: 0 on the diagonal and negative below it.
Expr diagonal_offsets(std::int64_t size);

}  // namespace worldfork

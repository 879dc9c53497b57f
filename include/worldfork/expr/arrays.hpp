// Operations on whole arrays, concrete or symbolic. A negative axis counts from the end.
#pragma once

#include <span>

#include "worldfork/expr/expr.hpp"

namespace worldfork {

/// Elements of `x` by flat position, in the shape of `index`.
Expr gather(const Expr& x, const Expr& index);
Expr broadcast_to(const Expr& x, const Shape& shape);
/// Axis `i` of the result is axis `axes[i]` of `x`.
Expr permute(const Expr& x, std::span<const int> axes);
Expr move_axis(const Expr& x, int from, int to);
/// Swaps the last two axes.
Expr transpose(const Expr& x);
/// Entries `begin` up to `end` of one axis.
Expr slice(const Expr& x, std::int64_t begin, std::int64_t end, int axis = -1);
/// One entry from each row of the last axis; `index` broadcasts against the other axes. NaN where
/// it is out of range.
Expr pick(const Expr& x, const Expr& index);
Expr concatenate(std::span<const Expr> pieces, int axis = 0);
Expr stack(std::span<const Expr> pieces, int axis = 0);
/// With a new last axis of length one.
Expr unsqueeze(const Expr& x);

Expr sum(const Expr& x);
Expr sum(const Expr& x, int axis);
Expr product(const Expr& x, int axis);
Expr max(const Expr& x, int axis);
Expr logsumexp(const Expr& x, int axis);
Expr cumsum(const Expr& x, int axis);
Expr all(const Expr& x);
Expr all(const Expr& x, int axis);

/// As NumPy's `@`.
Expr matmul(const Expr& a, const Expr& b);
Expr cholesky(const Expr& matrix);
/// Solves `lower` X = `b`, where `b` is a vector or a batch of matrices.
Expr solve_lower(const Expr& lower, const Expr& b);
/// Of the last two axes.
Expr diagonal(const Expr& matrix);

}  // namespace worldfork

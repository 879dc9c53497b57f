// General square matrices, by LU factorisation with partial pivoting. The last two axes are the
// matrix, and the others broadcast.
#pragma once

#include "worldfork/expr/expr.hpp"

namespace worldfork {

/// Solves `a` X = `b`, where `b` is a matrix. Not finite where `a` is singular.
Expr solve(const Expr& a, const Expr& b);
/// The determinant's sign and the logarithm of its absolute value, along a last axis of two.
Expr signed_log_determinant(const Expr& a);

}  // namespace worldfork

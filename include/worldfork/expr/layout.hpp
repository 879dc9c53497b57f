// Shorthands with which a model builds arrays. Each works as its namesake in NumPy does.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "worldfork/expr/arrays.hpp"

namespace worldfork {

/// From pieces in braces: `stack({a, b})`.
Expr stack(std::initializer_list<Expr> pieces, int axis = 0);
Expr concatenate(std::initializer_list<Expr> pieces, int axis = 0);

/// The integers from `begin` up to `end`, so that `x[arange(0, n, 2)]` is every other entry.
Expr arange(std::int64_t begin, std::int64_t end, std::int64_t step = 1);
/// The identity matrix.
Expr eye(std::int64_t size);
/// Each entry of one axis moves `shift` places on, and those that pass the end come round.
Expr roll(const Expr& x, std::int64_t shift, int axis = -1);

}  // namespace worldfork

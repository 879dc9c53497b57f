#pragma once

#include <span>
#include <vector>

#include "worldfork/expr/expr.hpp"

namespace worldfork {

/// Records on the tape of `output` the derivative of `sum(seed * output)` with respect to each of
/// `inputs`, in that input's shape. An element that the output does not select, as in the other
/// branch of a `where`, adds nothing even where it is NaN. The results cannot be differentiated.
std::vector<Expr> pull_back(const Expr& output, const Expr& seed, std::span<const Expr> inputs);

}  // namespace worldfork

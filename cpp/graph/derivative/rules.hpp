// The derivative of each operation, defined once. Values are flat, as in graph/flat.hpp.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worldfork/expr/expr.hpp"

namespace worldfork::derivative {

/// `scale * value`, kept apart so that the single number `scale` costs no pass over an array.
struct Scaled {
  Expr scale = 1.0;
  Expr value = 1.0;
};

/// The partial derivative of an elementwise `y = op(x...)` by operand `k`; nothing where it is
/// zero. It does not serve `Where`.
std::optional<Scaled> partial(Op op, std::size_t k, std::span<const Expr> x, const Expr& y);

/// The adjoint of operand `k` of a row or matrix operation, given the adjoint `g` of its result.
/// With `masked`, parts of `g` are zero because they were not selected.
Expr array_adjoint(const Node& node, std::size_t k, std::span<const Expr> x, const Expr& y,
                   const Expr& g, bool masked);

/// The adjoint of a matrix that is operand `k` of a product with each of `vectors`, given the
/// adjoints `g` of those products. It is one product, in place of a sum of outer products.
Expr matrix_adjoint(std::size_t k, std::span<const Expr> vectors, std::span<const Expr> g,
                    bool masked);

/// The adjoints of the `wanted` operands of a call; the others are unset.
std::vector<std::optional<Expr>> call_adjoints(const std::shared_ptr<const Function>& function,
                                               std::span<const Expr> x, const Expr& y,
                                               const Expr& g, const std::vector<bool>& wanted,
                                               bool masked);

}  // namespace worldfork::derivative

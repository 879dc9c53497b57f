// A tape's nodes as flat vectors, for passes that rewrite formulas.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worldfork/expr/expr.hpp"

namespace worldfork::flat {

/// Positions in a flat vector.
using Indices = std::vector<std::uint32_t>;

/// A scalar for one element, otherwise a vector.
Shape shape_of(std::size_t size);
Expr flatten(const Expr& x);
/// Node `id`, which is concrete if it is a constant.
Expr value_of(const std::shared_ptr<Tape>& tape, NodeId id);
std::vector<Expr> operands_of(const std::shared_ptr<Tape>& tape, NodeId id);
Expr constant(std::span<const double> elements);
/// The number that every element of a concrete `x` equals.
std::optional<double> uniform_value(const Expr& x);

/// `x[indices]`. A single element stays single, and stands for all its copies.
Expr take(const Expr& x, std::span<const std::uint32_t> indices);
/// `count` positions from `first`.
Indices positions(std::size_t first, std::size_t count);
/// The elements of a concrete index.
Indices to_indices(std::span<const double> index);
/// `x` with `size` elements, where it may have one.
Expr spread(const Expr& x, std::size_t size);
/// The pieces, flattened, end to end.
Expr join(std::span<const Expr> pieces);

/// Arithmetic that records nothing for a factor of 1 or a term of 0.
Expr times(const Expr& a, const Expr& b);
Expr plus(const Expr& a, const Expr& b);

/// For each node up to the last root, how often the roots and the nodes they need use it.
std::vector<std::uint32_t> use_counts(const Tape& tape, std::span<const NodeId> roots);

}  // namespace worldfork::flat

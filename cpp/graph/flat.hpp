// A tape's nodes as flat vectors, for passes that rewrite formulas.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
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
/// `Op::Constant` if it is concrete.
Op op_of(const Expr& x);
Expr constant(std::span<const double> elements);
/// The number that every element of a concrete `x` equals.
std::optional<double> uniform_value(const Expr& x);

/// `x[indices]`. A single element stays single, and stands for all its copies.
Expr take(const Expr& x, std::span<const std::uint32_t> indices);
/// `count` positions from `first`, `stride` apart.
Indices positions(std::size_t first, std::size_t count, std::size_t stride = 1);
/// Whether each element of a concrete index is a position among `size`.
bool are_positions(std::span<const double> index, std::size_t size);
/// The elements of such an index.
Indices to_indices(std::span<const double> index);
Expr from_indices(std::span<const std::uint32_t> indices);
/// `x` with `size` elements, where it may have one.
Expr spread(const Expr& x, std::size_t size);
/// The pieces, flattened, end to end.
Expr join(std::span<const Expr> pieces);

/// Arithmetic that records nothing for a factor of 1 or a term of 0.
Expr times(const Expr& a, const Expr& b);
Expr plus(const Expr& a, const Expr& b);

/// For each node up to the last root, how often the roots and the nodes they need use it.
std::vector<std::uint32_t> use_counts(const Tape& tape, std::span<const NodeId> roots);

/// Copies nodes onto another tape, each once and after its operands, taken from left to right. It
/// is `Substitution` without the evaluation, for tapes of millions of nodes.
class Copier {
 public:
  explicit Copier(std::shared_ptr<const Tape> source);

  const std::shared_ptr<Tape>& tape() const { return tape_; }
  /// Makes a new input stand for `node`.
  Expr input(const Expr& node);
  /// Makes `value`, which is concrete or on the new tape, stand for `node`.
  void bind(NodeId node, const Expr& value);
  /// Makes `value`, which is concrete or on the source tape, stand for `node`.
  void replace(NodeId node, const Expr& value);
  Expr operator()(const Expr& x);

 private:
  std::shared_ptr<const Tape> source_;
  std::shared_ptr<Tape> tape_;
  std::vector<NodeId> copies_;
  std::unordered_map<NodeId, NodeId> replacements_;
  std::vector<NodeId> pending_;
  std::vector<NodeId> operands_;
};

}  // namespace worldfork::flat

#include "graph/flat.hpp"

#include <algorithm>
#include <numeric>

#include "worldfork/expr/arrays.hpp"

namespace worldfork::flat {
namespace {

bool is_number(const Expr& x, double number) {
  return x.is_concrete() && x.size() == 1 && x.array()[0] == number;
}

}  // namespace

Shape shape_of(std::size_t size) {
  return size == 1 ? Shape{} : Shape{static_cast<std::int64_t>(size)};
}

Expr flatten(const Expr& x) { return x.reshaped(shape_of(x.size())).as(DType::Real); }

Expr value_of(const std::shared_ptr<Tape>& tape, NodeId id) {
  const Node& node = (*tape)[id];
  if (node.op == Op::Constant) return flatten(tape->constant_array(id));
  return {tape, id, shape_of(node.size)};
}

std::vector<Expr> operands_of(const std::shared_ptr<Tape>& tape, NodeId id) {
  std::vector<Expr> values;
  values.reserve(tape->operands(id).size());
  for (const NodeId operand : tape->operands(id)) values.push_back(value_of(tape, operand));
  return values;
}

Expr constant(std::span<const double> elements) {
  return Array(elements, shape_of(elements.size()));
}

std::optional<double> uniform_value(const Expr& x) {
  if (!x.is_concrete() || x.size() == 0) return {};
  const auto elements = x.array().elements();
  const double first = elements[0];
  if (!std::ranges::all_of(elements, [&](double element) { return element == first; })) return {};
  return first;
}

Expr take(const Expr& x, std::span<const std::uint32_t> indices) {
  if (x.size() == 1) return flatten(x);
  Array index = Array::uninitialised(shape_of(indices.size()), DType::Int);
  std::ranges::copy(indices, index.fill_span().begin());
  return gather(x, index);
}

Indices positions(std::size_t first, std::size_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

Indices to_indices(std::span<const double> index) { return {index.begin(), index.end()}; }

Expr spread(const Expr& x, std::size_t size) {
  return x.size() == size ? x : broadcast_to(flatten(x), shape_of(size));
}

Expr join(std::span<const Expr> pieces) {
  std::vector<const Expr*> operands;
  std::size_t size = 0;
  for (const Expr& piece : pieces) {
    if (piece.size() > 0) operands.push_back(&piece);
    size += piece.size();
  }
  if (operands.empty()) return constant({});
  if (operands.size() == 1) return flatten(*operands[0]);
  return apply(Op::Concat, operands, shape_of(size), DType::Real);
}

Expr times(const Expr& a, const Expr& b) {
  if (is_number(a, 1)) return b;
  if (is_number(b, 1)) return a;
  return a * b;
}

Expr plus(const Expr& a, const Expr& b) {
  if (is_number(a, 0)) return b;
  if (is_number(b, 0)) return a;
  return a + b;
}

std::vector<std::uint32_t> use_counts(const Tape& tape, std::span<const NodeId> roots) {
  std::vector<std::uint32_t> uses(roots.empty() ? 0 : std::ranges::max(roots) + 1);
  for (const NodeId root : roots) ++uses[root];
  for (NodeId id = uses.size(); id-- > 0;) {
    if (uses[id] == 0) continue;
    for (const NodeId operand : tape.operands(id)) ++uses[operand];
  }
  return uses;
}

}  // namespace worldfork::flat

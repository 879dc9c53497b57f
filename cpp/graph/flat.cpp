#include "graph/flat.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::flat {
namespace {

constexpr NodeId kUnset = ~NodeId{0};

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

Op op_of(const Expr& x) { return x.is_concrete() ? Op::Constant : (*x.tape())[x.node()].op; }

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
  if (indices.empty()) return constant({});
  const bool in_order =
      std::ranges::adjacent_find(indices, std::greater_equal<>()) == indices.end();
  if (x.size() == 1 || (in_order && indices.size() == x.size())) return flatten(x);
  return gather(x, from_indices(indices));
}

Indices positions(std::size_t first, std::size_t count, std::size_t stride) {
  Indices indices(count);
  for (std::size_t i = 0; i < count; ++i) indices[i] = first + i * stride;
  return indices;
}

bool are_positions(std::span<const double> index, std::size_t size) {
  return std::ranges::all_of(index, [size](double at) {
    return at >= 0 && at < static_cast<double>(size) && at == static_cast<std::uint32_t>(at);
  });
}

Expr from_indices(std::span<const std::uint32_t> indices) {
  Array index = Array::uninitialised(shape_of(indices.size()), DType::Int);
  std::ranges::copy(indices, index.fill_span().begin());
  return index;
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

Copier::Copier(std::shared_ptr<const Tape> source)
    : source_(std::move(source)), tape_(std::make_shared<Tape>(kUnset)) {}

Expr Copier::input(const Expr& node) {
  Expr input = Expr::input(tape_, node.shape(), node.dtype());
  bind(node.node(), input);
  return input;
}

void Copier::bind(NodeId node, const Expr& value) {
  copies_.resize(source_->size(), kUnset);
  copies_[node] = value.node_on(*tape_);
}

void Copier::replace(NodeId node, const Expr& value) {
  if (value.is_concrete()) return bind(node, value);
  if (value.node() != node) replacements_[node] = value.node();
}

Expr Copier::operator()(const Expr& x) {
  if (x.is_concrete()) return x;
  if (x.tape() != source_) fail(Cause::State, "a symbolic value belongs to another recording");
  copies_.resize(source_->size(), kUnset);
  for (pending_.assign(1, x.node()); !pending_.empty();) {
    const NodeId id = pending_.back();
    if (copies_[id] != kUnset) {
      pending_.pop_back();
      continue;
    }
    const auto replacement = replacements_.find(id);
    const bool replaced = replacement != replacements_.end();
    const auto needs =
        replaced ? std::span<const NodeId>(&replacement->second, 1) : source_->operands(id);
    const std::size_t depth = pending_.size();
    for (std::size_t k = needs.size(); k-- > 0;) {
      if (copies_[needs[k]] == kUnset) pending_.push_back(needs[k]);
    }
    if (pending_.size() > depth) continue;
    if ((*source_)[id].op == Op::Input)
      fail(Cause::State, "a formula needs an input that it was not given");
    operands_.clear();
    for (const NodeId need : needs) operands_.push_back(copies_[need]);
    copies_[id] = replaced ? operands_[0] : tape_->add_copy(*source_, id, operands_);
  }
  return value_of(tape_, copies_[x.node()]).reshaped(x.shape()).as(x.dtype());
}

}  // namespace worldfork::flat

#include "graph/closure.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

namespace worldfork {

Expr placeholder(const std::shared_ptr<Tape>& tape, const Expr& value) {
  const NodeId node = tape->add(Op::Concat, value.size(), std::array{value.node_on(*tape)});
  return {tape, node, value.shape(), value.dtype()};
}

Closure::Closure(std::shared_ptr<Tape> outer, std::span<const Expr> arguments)
    : outer_(std::move(outer)) {
  std::unordered_set<NodeId> dependent;
  auto first = static_cast<NodeId>(outer_->size());
  for (const Expr& argument : arguments) {
    inputs_.push_back(Expr::input(tape_, argument.shape(), argument.dtype()));
    nodes_[argument.node()] = inputs_.back().node();
    dependent.insert(argument.node());
    first = std::min(first, argument.node());
  }
  std::vector<NodeId> operands;
  for (NodeId node = first; node < outer_->size(); ++node) {
    const auto depends = [&](NodeId operand) { return dependent.contains(operand); };
    if (depends(node) || std::ranges::none_of(outer_->operands(node), depends)) continue;
    operands.clear();
    for (const NodeId operand : outer_->operands(node)) operands.push_back(inner(operand));
    nodes_[node] = tape_->add_copy(*outer_, node, operands);
    dependent.insert(node);
  }
}

NodeId Closure::inner(NodeId outer) {
  if (const auto known = nodes_.find(outer); known != nodes_.end()) return known->second;
  if ((*outer_)[outer].op == Op::Constant)
    return nodes_[outer] = tape_->add_copy(*outer_, outer, {});
  const Shape flat{(*outer_)[outer].size};
  captures_.emplace_back(outer_, outer, flat);
  return nodes_[outer] = inputs_.emplace_back(Expr::input(tape_, flat, DType::Real)).node();
}

Expr Closure::lift(const Expr& x) {
  return x.is_concrete() ? x : Expr(tape_, inner(x.node_on(*outer_)), x.shape(), x.dtype());
}

}  // namespace worldfork

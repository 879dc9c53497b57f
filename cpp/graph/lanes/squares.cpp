#include "graph/lanes/squares.hpp"

#include "graph/density/linear.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::lanes {
namespace {

constexpr std::size_t kFewestRows = 64;

/// Takes a term of one element off `x`, if `op` joins the two.
Expr peel(Expr& x, Op op, double neutral) {
  if (flat::op_of(x) != op) return neutral;
  const std::vector<Expr> operands = flat::operands_of(x.tape(), x.node());
  for (const std::size_t k : {0, 1}) {
    if (operands[k].size() != 1 || (op == Op::Subtract && k == 0)) continue;
    x = operands[1 - k];
    return operands[k];
  }
  return neutral;
}

/// The sum of `terms`, if they are c x² + d for such an x.
std::optional<Expr> shortened(Expr terms) {
  const auto rows = static_cast<double>(terms.size());
  const Expr added = peel(terms, Op::Add, 0), subtracted = peel(terms, Op::Subtract, 0);
  const Expr scale = peel(terms, Op::Multiply, 1);
  if (flat::op_of(terms) != Op::Multiply) return {};
  const std::vector<Expr> factors = flat::operands_of(terms.tape(), terms.node());
  if (factors[0].is_concrete() || factors[1].is_concrete() ||
      factors[0].node() != factors[1].node()) {
    return {};
  }
  const std::optional<Expr> squares = joint::sum_of_squares(factors[0], 1.0);
  if (!squares) return {};
  return *squares * scale + (added - subtracted) * rows;
}

}  // namespace

std::optional<Simplified> shorten_squares(const Simplified& source) {
  const Tape& tape = *source.tape;
  const auto is_long_sum = [&](NodeId id) {
    return tape[id].op == Op::Sum && tape[id].size == 1 && source.node_ranges[id].continuous &&
           tape[tape.operands(id)[0]].size >= kFewestRows;
  };
  bool any = false;
  for (NodeId id = 0; id < tape.size(); ++id) any |= is_long_sum(id);
  if (!any) return {};

  any = false;
  const auto result = std::make_shared<Tape>(~NodeId{0});
  std::vector<NodeId> moved, operands, roots;
  std::vector<Range> inputs;
  for (NodeId id = 0; id < tape.size(); ++id) {
    operands.clear();
    for (const NodeId operand : tape.operands(id)) operands.push_back(moved[operand]);
    if (tape[id].op == Op::Input) inputs.push_back(source.node_ranges[id]);
    const auto sum =
        is_long_sum(id) ? shortened(flat::value_of(result, operands[0])) : std::nullopt;
    any |= sum.has_value();
    moved.push_back(sum ? sum->node_on(*result) : copy_node(tape, id, operands, *result));
  }
  if (!any) return {};
  roots.reserve(source.roots.size());
  for (const NodeId root : source.roots) roots.push_back(moved[root]);
  return simplify(*result, roots, inputs);
}

}  // namespace worldfork::lanes

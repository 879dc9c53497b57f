#include "graph/simplify.hpp"

#include "graph/rewriter.hpp"

namespace worldfork {
namespace {

/// Node `id` of `source`, given its operands in `rewriter`.
NodeId rewrite(Rewriter& rewriter, const Tape& source, NodeId id, std::span<NodeId> operands) {
  const Node& node = source[id];
  if (node.op == Op::Constant) return rewriter.constant(source.constant_array(id));
  if (is_elementwise(node.op)) return rewriter.elementwise(node.op, operands);
  std::size_t size = node.size;
  const std::span<const NodeId> old = source.operands(id);
  for (std::size_t i = 0; i < operands.size() && !is_noise(node.op); ++i) {
    if (node.op == Op::Gather && i == 1) {
      size = rewriter.tape()[operands[i]].size;
    } else {
      operands[i] = rewriter.widen(operands[i], source[old[i]].size);
    }
  }
  if (node.op == Op::Call) return rewriter.call(source, id, operands);
  return rewriter.structured(node.op, size, operands, node.dims);
}

/// Calls `copy(id, operands)` on the nodes that `roots` need, where `moved` already gives the
/// inputs and comes to hold what `copy` returned.
template <class Copy>
void copy_needed(const Tape& source, std::span<const NodeId> roots, std::vector<NodeId>& moved,
                 Copy copy) {
  const std::vector<bool> needed = needed_nodes(source, roots);
  std::vector<NodeId> operands;
  for (NodeId id = 0; id < source.size(); ++id) {
    if (!needed[id] || source[id].op == Op::Input) continue;
    operands.clear();
    for (const NodeId operand : source.operands(id)) operands.push_back(moved[operand]);
    moved[id] = copy(id, operands);
  }
}

}  // namespace

std::vector<bool> needed_nodes(const Tape& tape, std::span<const NodeId> roots) {
  std::vector<bool> needed(tape.size());
  for (const NodeId root : roots) needed[root] = true;
  for (auto id = static_cast<NodeId>(tape.size()); id-- > 0;) {
    if (!needed[id]) continue;
    for (const NodeId operand : tape.operands(id)) needed[operand] = true;
  }
  return needed;
}

NodeId copy_node(const Tape& source, NodeId id, std::span<const NodeId> operands, Tape& target) {
  const Node& node = source[id];
  return is_noise(node.op) ? target.add(node.op, node.size, operands, node.dims)
                           : target.add_copy(source, id, operands);
}

Simplified simplify(const Tape& source, std::span<const NodeId> roots,
                    std::span<const Range> inputs) {
  Rewriter rewriter(source.size());
  std::vector<NodeId> moved(source.size());
  for (std::size_t number = 0; const NodeId id : source.inputs()) {
    moved[id] = rewriter.input(source[id].size, number < inputs.size() ? inputs[number] : Range{});
    ++number;
  }
  copy_needed(source, roots, moved, [&](NodeId id, std::span<NodeId> operands) {
    return rewrite(rewriter, source, id, operands);
  });

  Simplified result{std::make_shared<Tape>(~NodeId{0})};
  result.roots.reserve(roots.size());
  result.ranges.reserve(roots.size());
  for (const NodeId root : roots) {
    result.roots.push_back(rewriter.widen(moved[root], source[root].size));
    result.ranges.push_back(rewriter.range(result.roots.back()));
  }

  const Tape& draft = rewriter.tape();
  Tape& tape = *result.tape;
  moved.resize(draft.size());
  for (const NodeId id : draft.inputs()) {
    moved[id] = tape.add_input(draft[id].size);
    result.node_ranges.push_back(rewriter.range(id));
  }
  copy_needed(draft, result.roots, moved, [&](NodeId id, std::span<const NodeId> operands) {
    result.node_ranges.resize(tape.size());
    result.node_ranges.push_back(rewriter.range(id));
    return copy_node(draft, id, operands, tape);
  });
  for (NodeId& root : result.roots) root = moved[root];
  return result;
}

}  // namespace worldfork

// Re-rolls loops, in the manner of superword packing (Larsen and Amarasinghe 2000).
//
// A node's role is its statement and its place under its deepest user, whose role is known first.
// Nodes of one role lie at one depth below the outputs, so none needs another, and they become one
// array operation. A recurrent chain counts as a single node: it stays as it is, while what feeds
// it and what reads it is packed.
#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "graph/density/loops.hpp"
#include "graph/density/passes.hpp"
#include "graph/intrinsics.hpp"
#include "graph/views.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/random/key.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

/// Fewer nodes than this, or longer ones, gain nothing from being packed.
constexpr std::size_t kSmallestPack = 4;
constexpr std::size_t kLongestMember = 256;
constexpr NodeId kUnset = ~NodeId{0};

/// The sets of nodes to emit together, operands first.
std::vector<std::vector<NodeId>> find_packs(const Tape& tape, const Views& views,
                                            std::span<const NodeId> roots) {
  const Loops loops(tape, roots);
  std::vector<std::uint32_t> depths(tape.size());
  std::vector<std::uint64_t> roles(tape.size());
  // The last part is the node itself if that stays alone, and otherwise unset.
  std::map<std::tuple<std::int64_t, std::uint64_t, Op, Dims, NodeId>, std::vector<NodeId>> packs;

  for (std::size_t c = loops.components.size(); c-- > 0;) {
    const auto& [nodes, recurrent] = loops.components[c];
    std::uint32_t chain_depth = 0;
    for (const NodeId id : nodes) chain_depth = std::max(chain_depth, depths[id]);
    for (std::size_t i = nodes.size(); i-- > 0;) {
      const NodeId id = nodes[i];
      const Node& node = tape[id];
      const std::uint32_t depth = recurrent ? chain_depth : depths[id];
      const std::uint64_t role = random_bits(recurrent ? 0 : roles[id], loops.statements[id]);
      for (std::uint64_t k = 0; const NodeId operand : tape.operands(id)) {
        k += node.op == Op::Concat ? 0 : 1;
        if (depths[operand] > depth) continue;
        depths[operand] = depth + 1;
        roles[operand] = random_bits(role, k);
      }
      if (node.operand_count == 0 || views.is_view(id)) continue;
      const bool alone = recurrent || node.size == 0 || node.size > kLongestMember ||
                         (node.op == Op::Call && !intrinsic<LogSumExp>(tape, id));
      const Dims dims = node.op == Op::Call || node.op == Op::Gather
                            ? Dims{static_cast<std::int32_t>(tape[tape.operands(id)[0]].size),
                                   static_cast<std::int32_t>(node.size)}
                            : node.dims;
      const std::int64_t order = -static_cast<std::int64_t>(depth);
      packs[alone ? std::tuple(order, std::uint64_t{0}, Op{}, Dims{}, id)
                  : std::tuple(order, role, node.op, dims, kUnset)]
          .push_back(id);
    }
  }

  std::vector<std::vector<NodeId>> result;
  for (auto& entry : packs) {
    std::ranges::sort(entry.second);
    result.push_back(std::move(entry.second));
  }
  return result;
}

class Packer {
 public:
  explicit Packer(const Formula& formula)
      : old_(*formula.tape()),
        views_(old_),
        tape_(std::make_shared<Tape>(kUnset)),
        places_(old_.size()),
        wholes_(old_.size(), kUnset) {}

  Formula run(const Formula& formula) {
    Formula result{Expr::input(tape_, formula.theta.shape(), DType::Real), {}};
    place(formula.theta.node(), result.theta.node());
    for (const std::vector<NodeId>& members : find_packs(old_, views_, formula.roots())) {
      if (members.size() >= kSmallestPack) {
        emit(members);
      } else {
        for (const NodeId id : members) emit_alone(id);
      }
    }
    for (const Expr& output : formula.outputs) {
      result.outputs.push_back(output.is_concrete() ? output
                                                    : value_of(tape_, whole(output.node())));
    }
    return result;
  }

 private:
  void place(NodeId id, NodeId copy) {
    places_[id] = {copy, 0};
    wholes_[id] = copy;
  }

  NodeId whole(NodeId id) {
    if (wholes_[id] == kUnset) {
      wholes_[id] = old_[id].op == Op::Constant ? tape_->add_copy(old_, id, {})
                                                : assemble(views_.sources(id)).node_on(*tape_);
    }
    return wholes_[id];
  }

  void emit_alone(NodeId id) {
    std::vector<NodeId> operands;
    for (const NodeId operand : old_.operands(id)) operands.push_back(whole(operand));
    place(id, tape_->add_copy(old_, id, operands));
  }

  /// Whether every member has the same values for operand `k`.
  bool shared(std::span<const NodeId> members, std::size_t k) const {
    const NodeId first = old_.operands(members[0])[k];
    return std::ranges::all_of(members, [&](NodeId member) {
      const NodeId other = old_.operands(member)[k];
      if (old_[other].size != old_[first].size) return false;
      for (std::uint32_t i = 0; other != first && i < old_[first].size; ++i) {
        if (!same_value(views_.source({first, i}), views_.source({other, i}))) return false;
      }
      return true;
    });
  }

  bool same_value(Element a, Element b) const {
    if (located(a) != located(b)) return false;
    return located(a).node != kUnset ||
           old_.constant(a.node)[a.position] == old_.constant(b.node)[b.position];
  }

  /// On the new tape. Its node is unset for a constant.
  Element located(Element element) const {
    if (old_[element.node].op == Op::Constant) return {kUnset, 0};
    return {places_[element.node].node, places_[element.node].position + element.position};
  }

  /// Operand `k` of each member, end to end.
  Expr stacked(std::span<const NodeId> members, std::size_t k) {
    std::vector<Element> elements;
    elements.reserve(members.size());
    for (const NodeId member : members) {
      const NodeId operand = old_.operands(member)[k];
      const std::uint32_t size = old_[is_elementwise(old_[member].op) ? member : operand].size;
      for (std::uint32_t i = 0; i < size; ++i) {
        elements.push_back(views_.source({operand, old_[operand].size == 1 ? 0 : i}));
      }
    }
    return assemble(elements);
  }

  void emit(std::span<const NodeId> members) {
    const Node& node = old_[members[0]];
    std::vector<bool> same(node.operand_count);
    for (std::size_t k = 0; k < same.size(); ++k) same[k] = shared(members, k);
    if (std::ranges::find(same, false) == same.end()) {
      emit_alone(members[0]);
      for (const NodeId member : members) place(member, wholes_[members[0]]);
      return;
    }

    const std::int64_t entries =
        node.op == Op::Gather ? old_[old_.operands(members[0])[0]].size : 0;
    if (!same[0] && std::cmp_greater(entries, kLongestMember)) {
      for (const NodeId member : members) emit_alone(member);
      return;
    }

    std::size_t size = 0;
    for (const NodeId member : members) size += old_[member].size;
    const auto operand = [&](std::size_t k) {
      return value_of(tape_, whole(old_.operands(members[0])[k]));
    };
    const std::int64_t m = node.dims[0], inner = node.dims[1], n = node.dims[2];
    const bool one_product = node.op == Op::MatMul && node.size == m * n;
    const auto rows = static_cast<std::int64_t>(size);
    Expr result;
    if (node.op == Op::Call) {
      const Expr addends = stacked(members, 0);
      result = row_log_sum_exp(addends, addends.size() / size);
    } else if (node.op == Op::Gather && same[0]) {
      result = gather(operand(0), stacked(members, 1));
    } else if (node.op == Op::Gather) {
      const std::int64_t tables = std::ssize(members);
      result = pick(stacked(members, 0).reshaped({tables, 1, entries}),
                    stacked(members, 1).reshaped({tables, rows / tables}));
    } else if (one_product && same[1]) {
      result =
          matmul(stacked(members, 0).reshaped({rows / n, inner}), operand(1).reshaped({inner, n}));
    } else if (one_product && same[0] && n == 1) {
      result = matmul(stacked(members, 1).reshaped({rows / m, inner}),
                      transpose(operand(0).reshaped({m, inner})));
    } else {
      std::vector<Expr> operands(same.size());
      std::vector<const Expr*> pointers;
      for (std::size_t k = 0; k < same.size(); ++k) {
        const bool single = same[k] && is_elementwise(node.op) && operand(k).size() == 1;
        pointers.push_back(&(operands[k] = single ? operand(k) : stacked(members, k)));
      }
      result = apply(node.op, pointers, shape_of(size), DType::Real, node.dims);
    }
    Element next{result.node_on(*tape_), 0};
    for (const NodeId member : members) {
      places_[member] = next;
      next.position += old_[member].size;
    }
  }

  /// Elements of the old tape, as one value on the new.
  Expr assemble(std::span<const Element> elements) {
    struct Source {
      NodeId node;
      Indices positions;
      std::uint32_t start = 0;
    };
    std::vector<Source> sources;
    std::unordered_map<NodeId, std::uint32_t> numbers;
    std::vector<double> constants;
    Indices order;
    order.reserve(elements.size());
    for (const Element& element : elements) {
      const Element found = located(element);
      const bool as_last = !order.empty() && sources[order.back()].node == found.node;
      order.push_back(as_last ? order.back()
                              : numbers.try_emplace(found.node, sources.size()).first->second);
      if (order.back() == sources.size()) sources.push_back({found.node, {}});
      sources[order.back()].positions.push_back(found.position);
      if (found.node == kUnset) constants.push_back(old_.constant(element.node)[element.position]);
    }

    std::vector<Expr> pieces;
    for (std::uint32_t start = 0; Source& source : sources) {
      const std::size_t count = source.positions.size();
      pieces.push_back(source.node == kUnset
                           ? constant(constants)
                           : spread(take(value_of(tape_, source.node), source.positions), count));
      source.start = std::exchange(start, start + count);
    }
    for (std::uint32_t& entry : order) entry = sources[entry].start++;
    return take(join(pieces), order);
  }

  const Tape& old_;
  Views views_;
  std::shared_ptr<Tape> tape_;
  std::vector<Element> places_;  // where each old node starts
  std::vector<NodeId> wholes_;   // the node that is all of it, once that was needed
};

}  // namespace

Formula pack(const Formula& formula) { return Packer(formula).run(formula); }

}  // namespace worldfork::joint

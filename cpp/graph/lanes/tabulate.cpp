#include "graph/lanes/tabulate.hpp"

#include <algorithm>

#include "worldfork/expr/arrays.hpp"

namespace worldfork::lanes {
namespace {

constexpr double kMostValues = 128;
constexpr std::size_t kLargestTable = 1 << 16;
constexpr NodeId kNone = ~NodeId{0};
// Costs for one element, in additions.
constexpr double kLookUp = 5, kSpecialFunction = 8;

bool is_special(Op op) {
  return (op >= Op::Sqrt && op < Op::Not) || (op >= Op::Pow && op <= Op::FloorDivide) ||
         (op >= Op::Atan2 && op <= Op::Xlog1py);
}

class Tabulator {
 public:
  explicit Tabulator(const Simplified& source)
      : source_(source), tape_(*source.tape), nodes_(tape_.size()) {}

  /// Finds what to look up, and says whether there is any.
  bool choose() {
    for (NodeId id = 0; id < tape_.size(); ++id) find_key(id);
    for (const NodeId root : source_.roots) nodes_[root].computed = true;
    bool any = false;
    for (auto id = static_cast<NodeId>(tape_.size()); id-- > 0;) {
      State& state = nodes_[id];
      state.looked_up = state.computed && derived(id) && state.cost > kLookUp * tape_[id].size;
      state.tabled |= state.looked_up;
      any |= state.tabled;
      const auto operands = tape_.operands(id);
      for (std::size_t k = 0; k < operands.size(); ++k) {
        State& operand = nodes_[operands[k]];
        const bool in_place = k == 0 && picks_from_table(id);
        if (state.tabled && derived(id)) operand.tabled = true;
        if (state.computed && !state.looked_up)
          (in_place ? operand.tabled : operand.computed) = true;
      }
      if (state.tabled && state.key != kNone) nodes_[state.key].computed = true;
    }
    return any;
  }

  Simplified rewrite() {
    std::vector<Range> inputs;
    std::vector<NodeId> operands, roots;
    for (NodeId id = 0; id < tape_.size(); ++id) {
      State& state = nodes_[id];
      const Node& node = tape_[id];
      if (state.tabled && state.key != kNone) fill_table(id);
      if (node.op == Op::Input) inputs.push_back(source_.node_ranges[id]);
      if (!state.computed && node.op != Op::Input) continue;
      if (state.looked_up) {
        state.moved = look_up(id, Array::range(node.size));
      } else if (picks_from_table(id)) {
        state.moved = look_up(tape_.operands(id)[0], moved(tape_.operands(id)[1]));
      } else {
        operands.clear();
        for (const NodeId operand : tape_.operands(id)) operands.push_back(nodes_[operand].moved);
        state.moved = is_noise(node.op) ? result_->add(node.op, node.size, operands, node.dims)
                                        : result_->add_copy(tape_, id, operands);
      }
    }
    roots.reserve(source_.roots.size());
    for (const NodeId root : source_.roots) roots.push_back(nodes_[root].moved);
    return simplify(*result_, roots, inputs);
  }

 private:
  struct State {
    NodeId key = kNone;  // the small whole number that it is a function of; that may be itself
    double cost = 0;     // of computing it from the key
    bool computed = false, looked_up = false, tabled = false;
    NodeId moved = 0;
    std::vector<double> table;  // its elements at each value of the key in turn
  };

  bool derived(NodeId id) const { return nodes_[id].key != kNone && nodes_[id].key != id; }
  bool picks_from_table(NodeId id) const {
    return tape_[id].op == Op::Gather && !derived(id) && derived(tape_.operands(id)[0]);
  }
  std::size_t values(NodeId key) const {
    const Range& range = source_.node_ranges[key];
    return static_cast<std::size_t>(range.high - range.low) + 1;
  }
  Expr moved(NodeId id) const { return {result_, nodes_[id].moved, Shape{tape_[id].size}}; }

  void find_key(NodeId id) {
    const Node& node = tape_[id];
    if (node.op == Op::Constant) return;
    bool single = node.op != Op::Call && !is_noise(node.op);
    NodeId key = kNone;
    double cost = node.size * (node.op == Op::Gather ? kLookUp
                               : is_special(node.op) ? kSpecialFunction
                                                     : 1);
    for (const NodeId operand : tape_.operands(id)) {
      if (tape_[operand].op == Op::Constant) continue;
      single &= nodes_[operand].key != kNone && (key == kNone || key == nodes_[operand].key);
      key = nodes_[operand].key;
      cost += nodes_[operand].cost;
    }
    const Range& range = source_.node_ranges[id];
    if (single && key != kNone && values(key) * node.size <= kLargestTable) {
      nodes_[id] = {key, cost};
    } else if (node.size == 1 && range.whole && range.finite() && abs(range.low) < 1e9 &&
               range.low == floor(range.low) && range.high - range.low < kMostValues) {
      nodes_[id].key = id;
    }
  }

  void fill_table(NodeId id) {
    State& state = nodes_[id];
    const std::size_t size = tape_[id].size;
    state.table.resize(values(state.key) * size);
    for (std::size_t k = 0; k < values(state.key); ++k) {
      if (!derived(id)) {
        state.table[k] = source_.node_ranges[id].low + static_cast<double>(k);
        continue;
      }
      spans_.clear();
      for (const NodeId x : tape_.operands(id)) {
        spans_.push_back(
            tape_[x].op == Op::Constant
                ? tape_.constant(x)
                : std::span(nodes_[x].table).subspan(k * tape_[x].size, tape_[x].size));
      }
      evaluate(tape_[id].op, tape_[id].dims, spans_,
               std::span(state.table).subspan(k * size, size));
    }
  }

  /// The elements of node `id` at `positions`.
  NodeId look_up(NodeId id, const Expr& positions) {
    const NodeId key = nodes_[id].key;
    const std::size_t size = tape_[id].size;
    const Expr start = (moved(key) - source_.node_ranges[key].low) * size;
    const Expr index = where(positions >= 0 && positions < size && floor(positions) == positions,
                             start + positions, -1);
    return gather(Array(nodes_[id].table), index).node_on(*result_);
  }

  const Simplified& source_;
  const Tape& tape_;
  std::vector<State> nodes_;
  std::shared_ptr<Tape> result_ = std::make_shared<Tape>(kNone);
  std::vector<std::span<const double>> spans_;
};

}  // namespace

std::optional<Simplified> tabulate(const Simplified& source) {
  Tabulator tabulator(source);
  return tabulator.choose() ? std::optional(tabulator.rewrite()) : std::nullopt;
}

}  // namespace worldfork::lanes

#include "graph/lanes/tabulate.hpp"

#include <algorithm>

#include "worldfork/expr/arrays.hpp"

namespace worldfork::lanes {
namespace {

// Beside a large constant, a table may be as large, and a key have as many values as its side.
constexpr double kMostValues = 128;
constexpr std::size_t kLargestTable = 1 << 16, kLargestConstant = 1 << 22;
constexpr NodeId kNone = ~NodeId{0};
// Costs for one element, in additions.
constexpr double kLookUp = 5, kSpecialFunction = 8;

bool is_special(Op op) {
  return (op >= Op::Sqrt && op < Op::Not) || (op >= Op::Pow && op <= Op::FloorDivide) ||
         (op >= Op::Atan2 && op <= Op::Xlog1py);
}

class Tabulator {
 public:
  Tabulator(const Simplified& source, Tables& tables)
      : source_(source), tape_(*source.tape), tables_(tables), nodes_(tape_.size()) {
    for (NodeId id = 0; id < tape_.size() && !tables.full(); ++id) {
      if (tape_[id].op != Op::Constant || tape_[id].size > kLargestConstant) continue;
      largest_table_ = std::max<std::size_t>(largest_table_, tape_[id].size);
      most_values_ = std::max(most_values_, sqrt(static_cast<double>(tape_[id].size)));
    }
  }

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
        state.moved = copy_node(tape_, id, operands, *result_);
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
    Array table;  // its elements at each value of the key in turn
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
    if (single && key != kNone && values(key) * node.size <= largest_table_) {
      nodes_[id] = {key, cost};
    } else if (node.size == 1 && range.whole && range.finite() && abs(range.low) < 1e9 &&
               range.low == floor(range.low) && range.high - range.low < most_values_) {
      nodes_[id].key = id;
    }
  }

  void fill_table(NodeId id) {
    State& state = nodes_[id];
    const Node& node = tape_[id];
    const auto count = static_cast<std::int64_t>(values(state.key));
    if (!derived(id)) {
      state.table = (Expr(Array::range(count)) + source_.node_ranges[id].low).array();
      return;
    }
    std::vector<std::int64_t> recipe{static_cast<std::int64_t>(node.op), count, node.size};
    recipe.insert(recipe.end(), node.dims.begin(), node.dims.end());
    std::vector<Array> operands;
    for (const NodeId x : tape_.operands(id)) {
      const bool constant = tape_[x].op == Op::Constant;
      operands.push_back(constant ? tape_.constant_array(x) : nodes_[x].table);
      recipe.push_back(constant ? 1 : 0);
    }
    state.table = tables_.derive(count * node.size, recipe, std::move(operands),
                                 [&] { return compute_table(id, count); });
  }

  Array compute_table(NodeId id, std::int64_t count) {
    const Node& node = tape_[id];
    Array table = Array::uninitialised({count * node.size});
    for (std::int64_t k = 0; k < count; ++k) {
      spans_.clear();
      for (const NodeId x : tape_.operands(id)) {
        spans_.push_back(tape_[x].op == Op::Constant ? tape_.constant(x)
                                                     : nodes_[x].table.elements().subspan(
                                                           k * tape_[x].size, tape_[x].size));
      }
      evaluate(node.op, node.dims, spans_, table.fill_span().subspan(k * node.size, node.size));
    }
    return table;
  }

  /// The elements of node `id` at `positions`.
  NodeId look_up(NodeId id, const Expr& positions) {
    const NodeId key = nodes_[id].key;
    const std::size_t size = tape_[id].size;
    const Expr start = (moved(key) - source_.node_ranges[key].low) * size;
    const Expr index = where(positions >= 0 && positions < size && floor(positions) == positions,
                             start + positions, -1);
    return gather(nodes_[id].table, index).node_on(*result_);
  }

  const Simplified& source_;
  const Tape& tape_;
  Tables& tables_;
  double most_values_ = kMostValues;
  std::size_t largest_table_ = kLargestTable;
  std::vector<State> nodes_;
  std::shared_ptr<Tape> result_ = std::make_shared<Tape>(kNone);
  std::vector<std::span<const double>> spans_;
};

}  // namespace

std::optional<Simplified> tabulate(const Simplified& source, Tables& tables) {
  Tabulator tabulator(source, tables);
  return tabulator.choose() ? std::optional(tabulator.rewrite()) : std::nullopt;
}

}  // namespace worldfork::lanes

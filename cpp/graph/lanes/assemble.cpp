// Instruction selection. Place `i` holds node `i`, and the running sums come after the nodes.
#include <algorithm>
#include <map>
#include <optional>

#include "graph/flat.hpp"
#include "graph/lanes/code.hpp"
#include "graph/lanes/ode.hpp"

namespace worldfork::lanes {
namespace {

using Kind = Instruction::Kind;

/// A gather is read where it lies if its consecutive rows come in stretches this long on average.
constexpr std::size_t kShortestStretch = 4;

bool works_by_element(const Instruction& instruction) {
  return instruction.kind == Kind::Fused ||
         (instruction.kind == Kind::Plain && is_elementwise(instruction.op));
}

class Assembler {
 public:
  Assembler(const Simplified& source, const std::vector<bool>& shared, std::size_t outputs)
      : source_(source), tape_(*source.tape), nodes_(tape_.size()) {
    code_.places.reserve(tape_.size() + source.roots.size() + 2);
    code_.body.reserve(tape_.size() + source.roots.size());
    code_.operands.reserve(2 * tape_.size());
    code_.outputs.resize(outputs);
    code_.inputs = shared.size();
    for (NodeId id = 0; id < tape_.size(); ++id) {
      code_.places.push_back(place(id, shared));
      for (const NodeId operand : tape_.operands(id)) ++nodes_[operand].uses;
    }
    for (const NodeId root : source.roots) ++nodes_[root].uses;
    for (NodeId id = 0; id < tape_.size(); ++id) fuse(id);
    code_.weight_in = code_.weight_out = add_place({Home::Weight});
  }

  /// Before anything is emitted: the comparisons that only a requirement needs become part of it.
  void absorb_condition(NodeId id) {
    const auto operands = tape_.operands(id);
    if (absorb(id, Op::And)) {
      for (const NodeId operand : operands) absorb_condition(operand);
    } else if (absorb(id, Op::Less)) {
      absorb(operands[0], Op::Abs);
    } else if (tests_finiteness(id)) {
      const NodeId test = operands[0];
      nodes_[id].done = nodes_[test].done = nodes_[tape_.operands(test)[0]].done = true;
    } else {
      absorb(id, Op::LessEqual);
    }
  }

  void apply(const Effect& effect, NodeId root) {
    const bool constant = tape_[root].op == Op::Constant && tape_[root].size == 1;
    const double value = constant ? tape_.constant(root)[0] : kNaN;
    for (; next_ <= root; ++next_) emit(next_);
    load(root);
    std::uint32_t& weight = code_.weight_out;
    switch (effect.kind) {
      case Effect::Kind::Require:
        if (value != 1) require(root);
        return;
      case Effect::Kind::Weigh:
        if (value != 0) weight = emit_fused(Fused::Weigh, {weight, root});
        return;
      case Effect::Kind::Tally: {
        const auto [tally, fresh] = tallies_.try_emplace(effect.output);
        if (fresh) tally->second = add_place(number(0));
        if (value != 0) tally->second = emit_fused(Fused::Tally, {tally->second, root, weight});
        return;
      }
      case Effect::Kind::Store:
        return store(root, effect.output);
    }
  }

  Assembled finish() && {
    for (const auto& [output, tally] : tallies_) store(tally, output);
    for (std::uint32_t id = 0; id < code_.places.size(); ++id) {
      const Home home = code_.places[id].home;
      if (home == Home::Table || home == Home::SharedInput) code_.borrowed.push_back(id);
    }
    form_chains(code_);
    allocate_registers(code_);
    return {std::move(code_), std::move(pool_)};
  }

 private:
  struct State {
    std::uint32_t uses = 0;
    bool done = false;      // absorbed by its user, or an input that has been loaded
    bool deferred = false;  // a gather that no instruction has needed a copy of yet
    Fused fused = Fused::Copy;
    std::array<NodeId, 3> operands{};  // of a fused node
  };

  std::uint32_t add_place(const Place& place) {
    code_.places.push_back(place);
    return static_cast<std::uint32_t>(code_.places.size() - 1);
  }

  Place number(double value) {
    pool_.numbers.push_back(value);
    return {Home::Number, 1, static_cast<std::uint32_t>(pool_.numbers.size() - 1)};
  }

  Place table(const Array& values) {
    pool_.tables.push_back(values);
    return {Home::Table, static_cast<std::uint32_t>(values.size()),
            static_cast<std::uint32_t>(pool_.tables.size() - 1)};
  }

  Place place(NodeId id, const std::vector<bool>& shared) {
    const Node& node = tape_[id];
    if (node.op == Op::Constant) {
      return node.size == 1 ? number(tape_.constant(id)[0]) : table(tape_.constant_array(id));
    }
    if (node.op == Op::Input) {
      const auto input = static_cast<std::uint32_t>(node.dims[0]);
      if (shared[input]) return {Home::SharedInput, node.size, input};
      if (node.size != 1) return {Home::Register, node.size};
      code_.lane_inputs.push_back(id);
      return {Home::LaneInput, 1, input};
    }
    bool same = !is_noise(node.op);
    for (const NodeId operand : tape_.operands(id)) same &= code_.places[operand].shared();
    return {same ? Home::Scratch : Home::Register, node.size};
  }

  bool absorb(NodeId id, Op op) {
    if (tape_[id].op != op || nodes_[id].uses != 1 || code_.places[id] != Place{}) return false;
    nodes_[id].done = true;
    return true;
  }
  bool absorbed(NodeId id, Op op) const { return tape_[id].op == op && nodes_[id].done; }

  /// Whether it is all(|x| < inf) of an array, and nothing else needs its parts.
  bool tests_finiteness(NodeId id) const {
    const auto sole = [&](NodeId node, Op op) {
      return tape_[node].op == op && nodes_[node].uses == 1 && !code_.places[node].shared();
    };
    if (!sole(id, Op::Product) || tape_[id].size != 1 || !sole(tape_.operands(id)[0], Op::Less))
      return false;
    const auto sides = tape_.operands(tape_.operands(id)[0]);
    return sole(sides[0], Op::Abs) && tape_[sides[1]].op == Op::Constant &&
           tape_[sides[1]].size == 1 && tape_.constant(sides[1])[0] == kInfinity;
  }

  /// One pass over `x` that gives zero if it is finite, and NaN otherwise.
  std::uint32_t emit_times_zero(NodeId x) {
    const std::uint32_t size = tape_[x].size, result = add_place({});
    const std::uint32_t zeros = add_place(table(Array::full({size}, 0)));
    push({.op = Op::MatMul, .dims = {1, static_cast<std::int32_t>(size), 1}, .result = result},
         std::array{zeros, x});
    return result;
  }

  void require(NodeId id) {
    std::uint32_t& weight = code_.weight_out;
    const auto x = tape_.operands(id);
    if (absorbed(id, Op::And)) {  // a shared condition costs least where the weight is a register
      const std::size_t first = code_.places[x[0]].shared() ? 1 : 0;
      require(x[first]);
      require(x[1 - first]);
    } else if (absorbed(id, Op::LessEqual)) {
      weight = emit_fused(Fused::RequireAtMost, {weight, x[0], x[1]});
    } else if (absorbed(id, Op::Product)) {
      const std::uint32_t zero = emit_times_zero(tape_.operands(tape_.operands(x[0])[0])[0]);
      weight = emit_fused(Fused::RequireLess, {weight, zero, add_place(number(1))});
    } else if (!absorbed(id, Op::Less)) {
      weight = emit_fused(Fused::Require, {weight, id});
    } else if (absorbed(x[0], Op::Abs)) {
      weight = emit_fused(Fused::RequireSmaller, {weight, tape_.operands(x[0])[0], x[1]});
    } else {
      weight = emit_fused(Fused::RequireLess, {weight, x[0], x[1]});
    }
  }

  /// Whether `id` is a product that `user` alone needs, and can compute at no extra cost.
  bool absorbable(NodeId id, NodeId user) const {
    return tape_[id].op == Op::Multiply && nodes_[id].uses == 1 &&
           code_.places[id] == code_.places[user];
  }

  /// A fused sum is rounded once, which only a continuous value cannot tell.
  void fuse(NodeId id) {
    const Op op = tape_[id].op;
    if (op == Op::Sum) return fuse_sum(id);
    if (op != Op::Add && op != Op::Subtract) return;
    if (code_.places[id].shared() || !source_.node_ranges[id].continuous) return;
    for (const int side : {0, 1}) {
      const NodeId product = tape_.operands(id)[side];
      if (!absorbable(product, id)) continue;
      const auto factors = tape_.operands(product);
      State& state = nodes_[id];
      state.operands = {factors[0], factors[1], tape_.operands(id)[1 - side]};
      state.fused = op == Op::Add ? Fused::MultiplyAdd
                    : side == 0   ? Fused::MultiplySubtract
                                  : Fused::SubtractProduct;
      nodes_[product].done = true;
      if (state.fused != Fused::SubtractProduct && absorbable(factors[0], id) &&
          tape_.operands(factors[0])[0] == tape_.operands(factors[0])[1]) {
        state.fused = op == Op::Add ? Fused::SquareAdd : Fused::SquareSubtract;
        state.operands[0] = tape_.operands(factors[0])[0];
        nodes_[factors[0]].done = true;
      }
      return;
    }
  }

  /// The sum of a² b + c over an array a is its dot product with itself, scaled and shifted once.
  void fuse_sum(NodeId id) {
    State& terms = nodes_[tape_.operands(id)[0]];
    if (terms.fused != Fused::SquareAdd || terms.uses != 1 ||
        tape_[tape_.operands(id)[0]].op != Op::Add || tape_[id].dims[0] == 0)
      return;
    if (tape_[terms.operands[1]].size != 1 || tape_[terms.operands[2]].size != 1) return;
    if (code_.places[terms.operands[0]] != code_.places[tape_.operands(id)[0]]) return;
    terms.done = true;
    nodes_[id].fused = Fused::SquareAdd;
    nodes_[id].operands = terms.operands;
  }

  void emit_sum_of_squares(NodeId id) {
    const auto [x, scale, shift] = nodes_[id].operands;
    const std::int32_t width = tape_[id].dims[0];
    const std::uint32_t squares = add_place(code_.places[id]);
    push({.op = Op::MatMul, .dims = {1, width, 1}, .result = squares}, std::array{x, x});
    const std::uint32_t shifts =
        add_place({code_.places[shift].shared() ? Home::Scratch : Home::Register});
    push({.op = Op::Multiply, .result = shifts}, std::array{shift, add_place(number(width))});
    push({.kind = Kind::Fused, .fused = Fused::MultiplyAdd, .result = id},
         std::array{squares, scale, shifts});
  }

  bool is_stretched(NodeId id) const {
    if (tape_[id].op != Op::Gather) return false;
    const NodeId source = tape_.operands(id)[0], index = tape_.operands(id)[1];
    if (code_.places[source].home != Home::Register || tape_[index].op != Op::Constant)
      return false;
    const auto rows = tape_.constant(index);
    std::size_t count = 1;
    for (std::size_t i = 1; i < rows.size(); ++i) count += rows[i] == rows[i - 1] + 1 ? 0 : 1;
    return count * kShortestStretch <= rows.size() && flat::are_positions(rows, tape_[source].size);
  }
  bool is_deferred(std::uint32_t id) const { return id < nodes_.size() && nodes_[id].deferred; }

  /// Pushes an elementwise instruction that reads the sources of its deferred operands.
  void push_in_stretches(Instruction instruction, std::span<const std::uint32_t> operands) {
    std::vector<std::uint32_t> sources(operands.begin(), operands.end());
    std::array<std::span<const double>, 3> maps;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (!is_deferred(operands[k])) continue;
      sources[k] = tape_.operands(operands[k])[0];
      maps[k] = tape_.constant(tape_.operands(operands[k])[1]);
    }
    instruction.first_stretch = static_cast<std::uint32_t>(code_.stretches.size());
    std::array<std::uint32_t, 3> next{};
    for (std::uint32_t row = 0; row < code_.places[instruction.result].size; ++row) {
      std::array<std::uint32_t, 3> from{};
      for (std::size_t k = 0; k < from.size(); ++k)
        from[k] = maps[k].empty() ? row : static_cast<std::uint32_t>(maps[k][row]);
      if (row == 0 || from != next) {
        code_.stretches.push_back({0, from});
        ++instruction.stretch_count;
      }
      ++code_.stretches.back().rows;
      next = {from[0] + 1, from[1] + 1, from[2] + 1};
    }
    push(instruction, sources);
  }

  void gather(NodeId id) {
    const auto operands = tape_.operands(id);
    const Range& index = source_.node_ranges[operands[1]];
    const bool inside = !index.nan && index.whole && index.low >= 0 &&
                        index.high < std::min<double>(tape_[operands[0]].size, 0x1p31);
    push({.op = Op::Gather, .dims = {0, inside ? 1 : 0}, .result = id}, operands);
  }

  /// Brings an array input or a deferred gather into its register, just before its first use.
  void load(std::uint32_t id) {
    if (is_deferred(id)) {
      nodes_[id].deferred = false;
      return gather(id);
    }
    if (id >= tape_.size() || tape_[id].op != Op::Input || nodes_[id].done) return;
    nodes_[id].done = true;
    if (code_.places[id].home != Home::Register) return;
    push({.kind = Kind::Load, .dims = tape_[id].dims, .result = id}, {});
  }

  void push(Instruction instruction, std::span<const std::uint32_t> operands) {
    if (works_by_element(instruction) && instruction.stretch_count == 0 &&
        std::ranges::any_of(operands, [this](std::uint32_t id) { return is_deferred(id); })) {
      return push_in_stretches(instruction, operands);
    }
    for (const std::uint32_t operand : operands) load(operand);
    instruction.first_operand = static_cast<std::uint32_t>(code_.operands.size());
    instruction.operand_count = static_cast<std::uint32_t>(operands.size());
    code_.operands.insert(code_.operands.end(), operands.begin(), operands.end());
    note_if_scalar(instruction, operands);
    const bool once = instruction.kind == Kind::Plain && code_.places[instruction.result].shared();
    (once ? code_.prelude : code_.body).push_back(instruction);
  }

  void note_if_scalar(Instruction& instruction, std::span<const std::uint32_t> operands) const {
    instruction.scalar =
        works_by_element(instruction) && code_.places[instruction.result].size == 1;
    for (std::size_t k = 0; instruction.scalar && k < instruction.places.size(); ++k) {
      instruction.places[k] = k < operands.size() ? operands[k] : instruction.result;
      instruction.shared[k] = code_.places[instruction.places[k]].shared();
    }
  }

  std::uint32_t emit_fused(Fused fused, std::initializer_list<std::uint32_t> operands) {
    const std::uint32_t result = add_place({});
    push({.kind = Kind::Fused, .fused = fused, .result = result}, operands);
    return result;
  }

  void store(std::uint32_t place, std::uint32_t output) {
    code_.outputs[output] = place;
    push({.kind = Kind::Store, .dims = {static_cast<std::int32_t>(output)}, .result = place},
         {&place, 1});
  }

  void emit(NodeId id) {
    const Node& node = tape_[id];
    const State& state = nodes_[id];
    if (state.done || node.op == Op::Constant || node.op == Op::Input) return;
    if (state.fused != Fused::Copy) {
      if (node.op == Op::Sum) return emit_sum_of_squares(id);
      return push({.kind = Kind::Fused, .fused = state.fused, .result = id}, state.operands);
    }
    if (is_stretched(id)) {
      nodes_[id].deferred = true;
      return;
    }
    if (node.op == Op::Gather) return gather(id);
    if (node.op != Op::Call) {
      return push({.op = node.op, .dims = node.dims, .result = id}, tape_.operands(id));
    }
    std::vector<std::uint32_t> operands(tape_.operands(id).begin(), tape_.operands(id).end());
    operands.push_back(code_.places[id].shared() ? add_place(number(0)) : code_.weight_out);
    const Dims dims{static_cast<std::int32_t>(pool_.functions.size())};
    pool_.functions.push_back(tape_.function(id));
    std::vector<Place> places;
    for (const NodeId operand : tape_.operands(id)) places.push_back(code_.places[operand]);
    pool_.solvers.push_back(
        code_.places[id].shared() ? nullptr : TileSolver::of(*tape_.function(id), places));
    push({.op = Op::Call, .dims = dims, .result = id}, operands);
  }

  const Simplified& source_;
  const Tape& tape_;
  std::vector<State> nodes_;
  NodeId next_ = 0;
  std::map<std::uint32_t, std::uint32_t> tallies_;  // by output: the place of its sum so far
  Code code_;
  Pool pool_;
};

}  // namespace

Assembled assemble(const Simplified& source, std::span<const Effect> effects,
                   const std::vector<bool>& shared, std::size_t outputs) {
  Assembler assembler(source, shared, outputs);
  for (std::size_t i = 0; i < effects.size(); ++i) {
    if (effects[i].kind == Effect::Kind::Require) assembler.absorb_condition(source.roots[i]);
  }
  for (std::size_t i = 0; i < effects.size(); ++i) assembler.apply(effects[i], source.roots[i]);
  return std::move(assembler).finish();
}

}  // namespace worldfork::lanes

// Scalar chains that need no interpreter: a running total becomes a sum, and a chain whose steps
// are linear in earlier steps becomes one `Recurrence`. What feeds either is left for `pack`.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "graph/density/loops.hpp"
#include "graph/density/passes.hpp"
#include "graph/intrinsics.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

/// Shorter totals, such as the terms of one row's predictor, are better packed term by term.
constexpr std::size_t kLongTotal = 64;
constexpr std::size_t kHighestOrder = 32;

bool is_scalar_sum(const Node& node) {
  return node.size == 1 && (node.op == Op::Add || node.op == Op::Subtract);
}

/// Replaces each long running total. Returns whether there was one.
bool replace_totals(const std::shared_ptr<Tape>& shared, std::span<const std::uint32_t> uses,
                    Copier& copy) {
  const Tape& tape = *shared;
  std::vector<std::uint32_t> lengths(uses.size());
  const auto length_through = [&](NodeId id) { return uses[id] == 1 ? lengths[id] : 0; };
  // The operand that holds the total so far.
  const auto spine = [&](NodeId id) -> std::size_t {
    const auto x = tape.operands(id);
    return tape[id].op == Op::Add && length_through(x[1]) > length_through(x[0]) ? 1 : 0;
  };
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (is_scalar_sum(tape[id])) lengths[id] = 1 + length_through(tape.operands(id)[spine(id)]);
  }

  bool found = false;
  for (NodeId id = uses.size(); id-- > 0;) {
    if (uses[id] == 0 || lengths[id] < kLongTotal) continue;
    std::vector<Expr> added;
    std::vector<Expr> subtracted;
    NodeId link = id;
    for (std::uint32_t left = lengths[id]; left > 0; --left) {
      const std::size_t k = spine(link);
      (tape[link].op == Op::Add ? added : subtracted)
          .push_back(value_of(shared, tape.operands(link)[1 - k]));
      lengths[link] = 0;
      link = tape.operands(link)[k];
    }
    Expr total = value_of(shared, link);
    std::ranges::reverse(added);
    std::ranges::reverse(subtracted);
    if (!added.empty()) total += sum(join(added));
    if (!subtracted.empty()) total -= sum(join(subtracted));
    copy.replace(id, total);
    found = true;
  }
  return found;
}

/// Replaces the square of a root by its operand. The root must have another use, which still sees
/// a negative operand as NaN.
bool replace_squared_roots(const std::shared_ptr<Tape>& shared, std::span<const std::uint32_t> uses,
                           Copier& copy) {
  const Tape& tape = *shared;
  bool found = false;
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (uses[id] == 0 || tape[id].size != 1) continue;
    const auto x = tape.operands(id);
    const auto is_power = [&](NodeId node, double exponent) {
      return tape[node].op == Op::Pow && tape[tape.operands(node)[1]].op == Op::Constant &&
             tape.constant(tape.operands(node)[1])[0] == exponent;
    };
    const bool product = tape[id].op == Op::Multiply && x[0] == x[1];
    if (!product && !is_power(id, 2)) continue;
    if ((tape[x[0]].op != Op::Sqrt && !is_power(x[0], 0.5)) || uses[x[0]] <= (product ? 2U : 1U))
      continue;
    copy.replace(id, value_of(shared, tape.operands(x[0])[0]));
    found = true;
  }
  return found;
}

/// `offset` plus multiples of earlier states, with coefficients from outside the chain.
struct Link {
  Expr offset = 0.0;
  std::vector<std::pair<std::int32_t, Expr>> terms;

  void scale(const Expr& factor) {
    if (uniform_value(offset) != 0.0) offset = times(offset, factor);
    for (auto& term : terms) term.second = times(term.second, factor);
  }
  void add(const Link& other) {
    offset = plus(offset, other.offset);
    for (const auto& term : other.terms) {
      const auto same = std::ranges::find(terms, term.first, &std::pair<std::int32_t, Expr>::first);
      if (same == terms.end()) {
        terms.push_back(term);
      } else {
        same->second += term.second;
      }
    }
  }
};

class Chain {
 public:
  Chain(std::shared_ptr<Tape> tape, const Loops& loops, std::uint32_t component)
      : tape_(std::move(tape)), loops_(loops), component_(component) {}

  /// Replaces the chain's states if it is linear.
  bool replace(std::span<const std::uint32_t> uses, Copier& copy) {
    const std::vector<NodeId>& nodes = loops_.components[component_].nodes;
    if (!std::ranges::all_of(nodes, [&](NodeId id) { return is_linear(id); })) return false;
    std::unordered_map<NodeId, std::uint32_t> inner_uses;
    for (const NodeId id : nodes) {
      for (const NodeId operand : tape_->operands(id))
        inner_uses[operand] += inside(operand) ? 1 : 0;
    }

    // A node is a state if more than the next step needs it, or if many have been folded into it.
    constexpr std::size_t kMostFolded = 4 * kHighestOrder;
    std::vector<Link> states;
    std::vector<NodeId> state_nodes;
    std::unordered_map<NodeId, std::size_t> folded;
    std::size_t order = 0;
    for (const NodeId id : nodes) {
      Link link = step(id);
      std::size_t length = 1;
      for (const NodeId operand : tape_->operands(id)) length += folded[operand];
      if (link.terms.size() > kHighestOrder) return false;
      if (uses[id] == 1 && inner_uses[id] == 1 && length < kMostFolded) {
        folded[id] = length;
      } else {
        order = std::max(order, link.terms.size());
        states.push_back(
            std::exchange(link, {0.0, {{static_cast<std::int32_t>(states.size()), 1.0}}}));
        state_nodes.push_back(id);
      }
      links_[id] = std::move(link);
    }
    if (order == 0) return false;

    const Expr solution = solve(states, order);
    for (std::uint32_t i = 0; i < states.size(); ++i) {
      if (!starts(state_nodes[i])) copy.replace(state_nodes[i], take(solution, {&i, 1}));
    }
    return true;
  }

 private:
  bool inside(NodeId id) const {
    return id < loops_.component_of.size() && loops_.component_of[id] == component_;
  }
  bool starts(NodeId id) const {
    return std::ranges::none_of(tape_->operands(id),
                                [&](NodeId operand) { return inside(operand); });
  }

  bool is_linear(NodeId id) const {
    const Node& node = (*tape_)[id];
    const auto x = tape_->operands(id);
    if (node.size != 1) return false;
    if (starts(id) || is_scalar_sum(node) || node.op == Op::Negate) return true;
    return (node.op == Op::Multiply && inside(x[0]) != inside(x[1])) ||
           (node.op == Op::Divide && !inside(x[1]));
  }

  Link step(NodeId id) {
    if (starts(id)) return {value_of(tape_, id), {}};
    const Op op = (*tape_)[id].op;
    const NodeId a = tape_->operands(id).front();
    const NodeId b = tape_->operands(id).back();
    const auto link_of = [&](NodeId x) {
      return inside(x) ? links_.at(x) : Link{value_of(tape_, x), {}};
    };
    Link link = link_of(op == Op::Multiply && inside(b) ? b : a);
    if (op == Op::Negate) {
      link.scale(-1.0);
    } else if (op == Op::Multiply) {
      link.scale(value_of(tape_, inside(b) ? a : b));
    } else if (op == Op::Divide) {
      link.scale(1.0 / value_of(tape_, b));
    } else {
      Link other = link_of(b);
      if (op == Op::Subtract) other.scale(-1.0);
      link.add(other);
    }
    return link;
  }

  static Expr solve(std::span<const Link> states, std::size_t order) {
    std::vector<Expr> pieces;
    for (const Link& state : states) pieces.push_back(state.offset);
    std::vector<Expr> operands{join(pieces)};
    std::vector<std::int32_t> parents(states.size() * order, Recurrence::kNoParent);
    for (std::size_t k = 0; k < order; ++k) {
      // A state without this term borrows another's coefficient, so that they can all be the same.
      const auto has_term = [&](const Link& state) { return k < state.terms.size(); };
      const Expr spare = std::find_if(states.rbegin(), states.rend(), has_term)->terms[k].second;
      for (std::size_t i = 0; i < states.size(); ++i) {
        pieces[i] = has_term(states[i]) ? states[i].terms[k].second : spare;
        if (has_term(states[i])) parents[i * order + k] = states[i].terms[k].first;
      }
      operands.push_back(join(pieces));
    }
    return call(std::make_shared<Recurrence>(std::move(parents), false), operands,
                shape_of(states.size()));
  }

  std::shared_ptr<Tape> tape_;
  const Loops& loops_;
  std::uint32_t component_;
  std::unordered_map<NodeId, Link> links_;
};

bool replace_recurrences(const Formula& formula, std::span<const std::uint32_t> uses,
                         Copier& copy) {
  const Loops loops(*formula.tape(), formula.roots());
  bool found = false;
  for (std::uint32_t c = 0; c < loops.components.size(); ++c) {
    if (loops.components[c].recurrent && Chain(formula.tape(), loops, c).replace(uses, copy))
      found = true;
  }
  return found;
}

}  // namespace

Formula solve_chains(Formula formula) {
  std::vector<std::uint32_t> uses = use_counts(*formula.tape(), formula.roots());
  Copier copy(formula.tape());
  const bool had_totals = replace_totals(formula.tape(), uses, copy);
  if (replace_squared_roots(formula.tape(), uses, copy) || had_totals) {
    formula = formula.copied(copy);
    uses = use_counts(*formula.tape(), formula.roots());
    copy = Copier(formula.tape());
  }
  return replace_recurrences(formula, uses, copy) ? formula.copied(copy) : formula;
}

}  // namespace worldfork::joint

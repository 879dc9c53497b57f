#include "graph/density/passes.hpp"

#include "graph/intrinsics.hpp"
#include "graph/notes.hpp"
#include "graph/simplify.hpp"

namespace worldfork::joint {

std::vector<NodeId> Formula::roots() const {
  std::vector<NodeId> nodes;
  for (const Expr& output : outputs) {
    if (!output.is_concrete()) nodes.push_back(output.node());
  }
  return nodes;
}

Formula Formula::copied(flat::Copier& copy) const {
  Formula result{copy.input(theta), {}};
  for (const Expr& output : outputs) result.outputs.push_back(copy(output));
  return result;
}

Formula simplified(const Formula& formula) {
  const Simplified simple = simplify(*formula.tape(), formula.roots(), std::array{Range::real()});
  Formula result{Expr(simple.tape, simple.tape->inputs()[0], formula.theta.shape()), {}};
  for (auto root = simple.roots.begin(); const Expr& output : formula.outputs) {
    result.outputs.push_back(output.is_concrete() ? output : flat::value_of(simple.tape, *root++));
  }
  return result;
}

Formula with_notes(const Formula& formula) {
  const std::shared_ptr<Tape>& tape = formula.tape();
  flat::Copier copy(tape);
  bool found = false;
  for (NodeId id = tape->size(); id-- > 0;) {
    const auto* taker = intrinsic<TakesNotes>(*tape, id);
    if (!taker) continue;
    const std::vector<Expr> operands = flat::operands_of(tape, id);
    const std::size_t size = (*tape)[id].size, room = taker->room_for_notes(operands[0].size());
    const Expr noted = call(tape->function(id), operands, flat::shape_of(size + room));
    copy.replace(id, flat::take(noted, flat::positions(0, size)));
    found = true;
  }
  return found ? formula.copied(copy) : formula;
}

Formula rerolled(const Formula& formula) {
  return simplified(pack(solve_chains(fuse_log_sum_exps(formula))));
}

Formula optimised(Formula log_densities) {
  log_densities = rerolled(log_densities);
  log_densities = simplified(reduce_terms(log_densities));
  if (const auto split = split_columns(log_densities))
    log_densities = simplified(reduce_terms(simplified(*split)));
  return pair_rows(gather_predictors(log_densities));
}

}  // namespace worldfork::joint

#include "graph/density/passes.hpp"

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

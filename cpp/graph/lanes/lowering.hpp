// From a stage's sites to code: each site is decided on symbolic values, as the policy says.
#pragma once

#include <vector>

#include "graph/lanes/code.hpp"
#include "graph/lanes/columns.hpp"
#include "graph/lanes/schedule.hpp"
#include "graph/lanes/tables.hpp"
#include "worldfork/expr/substitution.hpp"
#include "worldfork/trace/policy.hpp"

namespace worldfork::lanes {

/// A rule at one site, without the numbers in it.
struct Directive {
  std::size_t site;  ///< In its stage.
  Action action;
  bool symmetric;
  bool per_lane;
  Shape shape;          ///< Of one lane's value.
  Law proposal;         ///< Only its families and shapes count.
  bool pinned = false;  ///< Whether one lane takes a value in place of its draw.
  std::shared_ptr<const Decider> decider;

  bool takes_value() const { return action != Action::Propose && action != Action::Predict; }
  bool operator==(const Directive& other) const;
};

/// All that a stage's code depends on, beside the stage itself.
struct Situation {
  std::vector<Known> reads;
  std::vector<Directive> directives;
  bool tempered = false;
  bool operator==(const Situation&) const = default;
};

/// What an algorithm wants beside the log weight.
struct Needs {
  std::vector<bool> watched;  ///< By site.
  bool densities = false;
  bool barriers = true;
  bool paths = false;  ///< Whether every sample is carried to the end.
  bool returns = true;
  bool operator==(const Needs&) const = default;
};

/// Calls `visit` on each parameter, in the order in which they are inputs.
template <class Visit>
void for_each_parameter(const Law& law, Visit visit) {
  if (!law) return;
  law.map([&](const Expr& parameter) {
    visit(parameter);
    return parameter;
  });
}

/// Its inputs are the stage's reads, the temperature if it is tempered, and each directive's value
/// or proposal parameters, then if it is pinned that value and which lane takes it. Its outputs are
/// the stage's writes, each watched site's value (then `reached`, if it has that) and, with
/// densities, the log prior, likelihood and
/// proposal.
struct Lowered {
  Assembled assembled;
  std::vector<Known> writes;
  /// With `probe`: the sites on a tape of their own, each with its log weight. The
  /// outputs are then every value in them, in the order of `for_each_probe`.
  std::vector<Site> sites;
  std::vector<Expr> log_weights;
};

Lowered lower(const Graph& graph, const Stage& stage, const Needs& needs,
              const Situation& situation, Substitution& substitution, Tables& tables,
              bool probe = false);

/// Replaces each value of the probed sites by `change` of it.
void for_each_probe(Lowered& lowered, const std::function<Expr(const Expr&)>& change);

}  // namespace worldfork::lanes

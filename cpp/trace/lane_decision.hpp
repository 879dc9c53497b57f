#pragma once

#include "worldfork/trace/policy.hpp"

namespace worldfork {

/// `decide` for a concrete site of one lane, whose parameters it checks. `rule` is the policy's for
/// the site, and `pin` the value that the lane takes in place of a draw. Each may be null.
inline Decision decide_for_lane(const Site& site, const Policy* policy, const Rule* rule,
                                const Array* pin, std::size_t lane, Rng& rng) {
  if (rule != nullptr && rule->draws() && site.present) {
    Site whole = site;
    whole.present.reset();
    return decide_for_lane(whole, policy, rule, pin, lane, rng);
  }
  if (rule == nullptr || rule->action != Action::Intervene) check_parameters(site);
  const double temperature = policy != nullptr ? policy->temperature : 1;
  if (policy != nullptr && pin != nullptr) {
    const Rule constraint{.action = Action::Constrain};
    const Expr yes = 1.0;
    return decide(site, policy->pins->lane ? rule : &constraint, *pin, temperature, Noise(rng),
                  true, &yes);
  }
  Expr given;
  if (rule != nullptr) given = rule->per_lane ? rule->value.row(lane) : rule->value;
  return decide(site, rule, given, temperature, Noise(rng), true);
}

}  // namespace worldfork

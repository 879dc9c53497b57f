#include "worldfork/trace/policy.hpp"

#include "worldfork/core/error.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork {
namespace {

bool applies(Action action, SiteKind kind) {
  if (action == Action::Intervene || action == Action::Delegate)
    return kind == SiteKind::Sample || kind == SiteKind::Observe;
  return kind == (action == Action::Predict ? SiteKind::Observe : SiteKind::Sample);
}

/// The temperature times a log likelihood, where zero times -inf is zero.
Expr tempered(const Expr& log_likelihood, const Expr& temperature) {
  if (temperature.is_concrete() && temperature.item() == 1) return log_likelihood;
  return where(temperature == 0, 0.0, temperature * log_likelihood);
}

Expr given_value(const Site& site, const Expr& given) {
  const Shape& shape = given.shape();
  if (!broadcastable(shape, site.shape) || broadcast(shape, site.shape) != site.shape) {
    fail(Cause::Data, describe(site.address, site.location), " has shape ", site.shape,
         ", but the value given for it has shape ", shape);
  }
  return broadcast_to(given, site.shape).as(site.law.dtype());
}

Expr draw(const Site& site, const Law& law, const Noise& noise) {
  if (!law.is_proper()) {
    fail(Cause::Unsupported, describe(site.address, site.location), ": ", law.name(),
         " cannot be drawn from; give the site a proper prior or a proposal (for particles, a "
         "Block needs sample and sample_log_density)");
  }
  return law.draw(noise.shaped(site.batch_shape())).as(site.law.dtype());
}

Decision decide_sample(const Site& site, const Rule* rule, const Expr& given, const Expr* pinned,
                       const Noise& noise, bool densities) {
  const Law& guide = rule != nullptr ? rule->proposal : site.proposal;
  Decision decision{.value = draw(site, guide ? guide : site.law, noise)};
  if (pinned != nullptr) {
    decision.value = where(*pinned, given_value(site, given), decision.value).as(site.law.dtype());
  }
  decision.flags.symmetric = rule != nullptr && rule->symmetric;
  if (!guide && !densities) return decision;
  decision.log_prior = log_density(site, decision.value);
  decision.log_proposal = guide ? sum(guide.log_prob(decision.value)) : decision.log_prior;
  if (guide && site.reached)
    decision.log_proposal = where(*site.reached, decision.log_proposal, 0.0);
  if (guide && !decision.flags.symmetric) {
    decision.log_weight = decision.log_prior - decision.log_proposal;
  }
  return decision;
}

Decision predicted(const Site& site, const Noise& noise, bool densities) {
  Decision decision{.value = draw(site, site.law, noise)};
  if (!densities) return decision;
  const Expr own = sum(site.law.log_prob(decision.value));
  decision.log_proposal = site.reached ? where(*site.reached, own, 0.0) : own;
  return decision;
}

Decision decide_transformed(const Site& site, const Expr& given) {
  const Support support = site.law.support();
  const auto size = static_cast<std::int64_t>(unconstrained_size(support, site.shape));
  const Expr theta = slice(given.reshaped({static_cast<std::int64_t>(given.size())}), 0, size);
  const auto [value, log_jacobian] = constrain(support, theta, site.shape);
  Decision decision{.value = broadcast_to(value, site.shape).as(site.law.dtype())};
  decision.log_prior = log_density(site, decision.value);
  decision.log_weight =
      decision.log_prior + (site.reached ? where(*site.reached, log_jacobian, 0.0) : log_jacobian);
  return decision;
}

}  // namespace

const Array* Pins::find(const Address& address, const Shape& shape, DType dtype) const {
  for (std::size_t tried = 0; tried < values.size(); ++tried) {
    if (next >= values.size()) next = 0;
    const auto& [name, value] = values[next++];
    if (name == address) return value.shape() == shape && value.dtype() == dtype ? &value : nullptr;
  }
  return nullptr;
}

const Rule* Policy::rule_for(const Address& address, SiteKind kind) const {
  const Rule* best = nullptr;
  for (const Rule& rule : rules) {
    const bool precedes = best == nullptr || rule.action < best->action;
    if (precedes && applies(rule.action, kind) && rule.where(address, kind)) best = &rule;
  }
  return best;
}

Decision decide(const Site& site, const Rule* rule, const Expr& given, const Expr& temperature,
                const Noise& noise, bool densities, const Expr* pinned) {
  if (site.kind == SiteKind::Deterministic) return {.value = site.value};
  if (rule == nullptr && site.kind != SiteKind::Sample) {
    const Expr log_likelihood = log_density(site, site.value);
    return {.value = site.value,
            .log_likelihood = log_likelihood,
            .log_weight = is_guard(site) ? log_likelihood : tempered(log_likelihood, temperature),
            .flags = {.observed = site.kind == SiteKind::Observe,
                      .factor = site.kind == SiteKind::Factor}};
  }
  if (rule == nullptr || rule->action == Action::Propose) {
    return decide_sample(site, rule, given, pinned, noise, densities);
  }
  if (rule->action == Action::Delegate) return rule->decider->decide(site, given, noise);
  if (rule->action == Action::Predict) return predicted(site, noise, densities);
  if (rule->action == Action::Transform) return decide_transformed(site, given);

  Decision decision{.value = given_value(site, given)};
  if (rule->action == Action::Intervene) {
    decision.flags = {.constrained = true, .intervened = true};
    return decision;
  }
  decision.log_prior = log_density(site, decision.value);
  decision.flags = {.constrained = rule->action == Action::Constrain,
                    .kept = rule->action == Action::Keep};
  if (decision.flags.constrained) decision.log_weight = decision.log_prior;
  return decision;
}

}  // namespace worldfork

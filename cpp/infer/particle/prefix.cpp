#include "infer/particle/prefix.hpp"

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::particle {

Prefix::Prefix(Parameters& parameters, Policy& policy) : parameters_(parameters), policy_(policy) {
  policy.witnessed = Selector::where([this](const Address& address, SiteKind kind) {
    return open_ || parameters_.selector()(address, kind);
  });
  policy.witness = [this](const Site& site, std::size_t lane) { hear(site, lane); };
}

void Prefix::open(const Values* drawn) {
  open_ = true;
  other_.reset();
  drawn_ = drawn;
  scored_.assign(parameters_.count(), false);
  if (substitution_) substitution_->clear();
  log_density_ = 0;
}

double Prefix::close() {
  open_ = false;
  return log_density_;
}

void Prefix::hear(const Site& site, std::size_t lane) {
  if (std::exchange(lane_, lane) != lane) other_.reset();
  if (!parameters_.selector()(site.address, site.kind)) {
    const bool ends_prefix = site.kind == SiteKind::Sample || site.kind == SiteKind::Observe;
    if (ends_prefix && !other_) other_ = site.address;
    return;
  }
  if (!open_ || other_) {
    fail(Cause::Unsupported, describe(site.address, site.location),
         " is a parameter, but comes after ",
         open_ ? text("site ", *other_) : "an observation or a wait for data",
         ": smc2 needs the parameters to be drawn first, and pmmh does not");
  }
  parameters_.hear(site);
  if (drawn_ != nullptr) score(site);
}

void Prefix::score(const Site& site) {
  const std::size_t index = parameters_.index_of(site.address);
  if (scored_[index] && site.value.is_concrete()) return;
  const Rule* rule = policy_.rule_for(site.address, site.kind);
  const Law& guide = rule != nullptr ? rule->proposal : site.proposal;
  Law law = guide ? guide : site.law;
  const Array& value = (*drawn_)[index];
  if (!site.value.is_concrete()) {  // a recorded site, whose law may use the earlier parameters
    if (!substitution_) substitution_.emplace(site.value.tape());
    law = law.map([this](const Expr& x) { return (*substitution_)(x); });
    substitution_->bind(site.value.node(), value);
    if (site.reached && !(*substitution_)(*site.reached)) return;
  }
  scored_[index] = true;
  log_density_ += all(law.valid()) ? sum(law.log_prob(value)).item() : 0;
}

}  // namespace worldfork::particle

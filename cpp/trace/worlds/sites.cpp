// How the worlds engine decides a site that a run reaches for the first time.
#include <numeric>

#include "trace/gaps.hpp"
#include "trace/lane_decision.hpp"
#include "trace/pilot.hpp"
#include "trace/worlds/engine.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/trace/naming.hpp"
#include "worldfork/trace/values.hpp"

namespace worldfork::worlds {
namespace {

// Rough nanoseconds, for the monitor. A run needs `admit` at least once in 64 sites.
constexpr std::size_t kAdmitWork = 500;
constexpr std::size_t kOfferWork = 2000;

Entry entry_of(const Site& site, const Decision& decision, bool drawn) {
  const bool scored = decision.flags.observed || decision.flags.factor;
  return {.address = site.address,
          .location = site.location,
          .kind = site.kind,
          .value = decision.value.array(),
          .law = site.law,
          .log_density = scored ? decision.log_weight.item() : decision.log_prior.item(),
          .log_proposal = drawn ? std::optional(decision.log_proposal.item()) : std::nullopt,
          .log_likelihood = decision.log_likelihood.item(),
          .flags = decision.flags};
}

Mark::Decided record_of(Place& place, const Site& site, const Decision& decision) {
  Mark::Decided line{&place, kNaN, 0, nullptr};
  if (site.kind == SiteKind::Deterministic) {
    line.figure = figure_of(site, site.value);
  } else if (site.kind != SiteKind::Sample) {
    if (decision.flags.observed || decision.flags.factor) {
      line.figure = decision.log_likelihood.item();
    }
  } else {
    if (!decision.flags.intervened) line.figure = decision.log_prior.item();
    if (site.shape.rank() == 0) {
      line.scalar = decision.value.item();
    } else {
      line.array = std::make_unique<const Array>(decision.value.array());
    }
  }
  return line;
}

/// Data have the same gaps in every run. A NaN that only some runs observe came from a latent, and
/// to skip it would favour those runs. Runs that got here by ways of unequal length are not
/// compared, since a structural address may then stand for different data.
void check_gaps(Place& place, const Site& site, std::uint64_t events) {
  const bool events_have_parts = site.law.event_shape().rank() > 0;
  const auto gaps = static_cast<std::uint32_t>(site.missing +
                                               (events_have_parts ? count_missing(site.value) : 0));
  const auto position = static_cast<std::uint32_t>(events);
  const bool differs = std::exchange(place.gaps, gaps) != gaps;
  if (std::exchange(place.position, position) == position && differs && !place.masked) {
    fail(Cause::Data, describe(site.address, site.location),
         ": the observed value has NaN in some runs only, so a latent made it; if that does mean "
         "missing, say so with a mask, or skip the site");
  }
  if (gaps > 0) place.ticket = 0;  // no run may take the shortcut past this check
}

template <class Decide>
Decision or_pardon(const Policy* policy, const Decide& decide) {
  try {
    return decide();
  } catch (const Error& error) {
    if (error.cause() != Cause::Numerical || policy == nullptr || policy->pardons == nullptr) throw;
    ++policy->pardons->count;
    if (policy->pardons->first.empty()) policy->pardons->first = error.what();
    return {.log_weight = -kInfinity};
  }
}

}  // namespace

double figure_of(const Site& site, const Expr& value) {
  if (site.kind != SiteKind::Deterministic) return log_density(site, value).item();
  const auto elements = value.array().elements();
  return std::accumulate(elements.begin(), elements.end(), 0.0);
}

Place& Engine::place_of(std::uint64_t fingerprint, SiteKind kind, const Address& address,
                        const Location& location) {
  Place* place = places_.find(fingerprint);
  if (place != nullptr && place->kind == kind) return *place;
  if (place == nullptr) {
    if (places_.bytes() > limits_.memory) {
      fail(Cause::Limit, describe(address, location), ": the runs' addresses need more than ",
           limits_.memory, " bytes; use fewer distinct names, or raise the limit `memory`");
    }
    place = &places_.add(fingerprint, address, location);
    const bool long_run =
        place->number == kLongRun && run_ != nullptr && cursor_->tally.events > kLongRun / 2;
    if (long_run && native_ && limits_.replay && canon_ == nullptr && !mode_.stops_at) {
      refuse_endless(*program_, limits_, monitor_);
    }
  }
  place->kind = kind;
  place->ticket = 0;
  place->watched = is_watchable(kind, observations_) && watch_(place->address, kind);
  return *place;
}

Place& Engine::place(const Address& address, SiteKind kind) {
  const std::uint64_t digest = fingerprint(0, address.parts());
  Place* known = places_.find(digest);
  return known != nullptr ? *known : place_of(digest, kind, address, {});
}

void Engine::pass(Place& place) {
  cursor_->last->next = &place;
  run_->world.reached.turn_to(*cursor_, place.number);
  cursor_->pass(place);
}

void Engine::check_count(const Address& address, const Location& location) const {
  if (cursor_->tally.events < limits_.sites) return;
  fail(Cause::Limit, describe(address, location), ": the run has more than ", limits_.sites,
       " sites; if the model does end, raise the limit `sites`");
}

void Engine::check_collector(const Place& place) const {
  if (collector_.bytes() <= limits_.memory) return;
  fail(Cause::Limit, describe(place.address, place.location), ": the kept values need more than ",
       limits_.memory, " bytes; keep fewer sites, or raise the limit `memory`");
}

bool Engine::is_plain(const Place& place) const {
  if (sees_every_site()) return false;
  const bool tempered = mode_.policy != nullptr && mode_.policy->temperature != 1;
  return !(tempered && is_scored(place.kind)) && !is_ruled(place);
}

bool Engine::is_ruled(const Place& place) const {
  const Policy* policy = mode_.policy;
  return policy != nullptr && (policy->witnessed(place.address, place.kind) ||
                               policy->rule_for(place.address, place.kind) != nullptr);
}

bool Engine::has_ticket(Place& place, std::uint64_t fingerprint) {
  if (place.ticket == ticket(fingerprint, place.kind)) return true;
  if (!is_plain(place) || place.gaps > 0) return false;
  place.position = static_cast<std::uint32_t>(cursor_->tally.events);
  place.ticket = ticket(fingerprint, place.kind);
  return true;
}

bool Engine::admit(std::uint64_t fingerprint, SiteKind kind, const Address& address,
                   const Location& location) {
  bool admitted = false;
  guarded([&] {
    monitor_.poll(kAdmitWork);
    if (cursor_->tally.events >= stop_) return;
    auto* place = static_cast<Place*>(cursor_->last->next);
    if (place->ticket != ticket(fingerprint, kind)) {
      place = &place_of(fingerprint, kind, address, location);
    }
    if (run_->world.reached.contains(*cursor_, place->number)) return;
    if (!replaying() && !has_ticket(*place, fingerprint)) return;
    check_collector(*place);
    pass(*place);
    admitted = true;
  });
  return admitted;
}

void Engine::note(double value, DType dtype) {
  if (mode_.collecting && !replaying()) {
    collector_.add(*static_cast<Place*>(cursor_->last), lane_, value, dtype);
  }
}

Expr Engine::visit(Site site) {
  offer_in_place(site);
  settle();
  return answer_;
}

void Engine::offer_in_place(Site& site) {
  World& state = world();
  guarded([&] {
    monitor_.poll(native_ ? kOfferWork : kInterpretedWork);
    if (in_effect_) {
      fail(Cause::Model, describe(site.address, site.location),
           " is inside an effect, which a replay does not run: move the site out of it");
    }
    const bool stops = replaying() ? script_[next_mark_] == goal_ &&
                                         cursor_->tally.events == goal_->before.events &&
                                         std::get<Mark::Fork>(goal_->event).status == Status::AtSite
                                   : mode_.stops_at && mode_.stops_at(site);
    if (stops) {
      state.site = std::make_shared<const Site>(std::move(site));
      state.status = Status::AtSite;
      must_suspend_ = true;
    } else if (replaying()) {
      repeat_site(site);
    } else {
      decide_site(site, nullptr);
    }
  });
}

Decision Engine::choose(const Site& site, const Rule* rule, bool& drawn) {
  const Policy* policy = mode_.policy;
  if (rule == nullptr && policy != nullptr) rule = policy->rule_for(site.address, site.kind);
  Rng rng(cursor_->site_key());
  drawn = site.kind == SiteKind::Sample && (rule == nullptr || rule->action == Action::Propose);

  const Array* pin = drawn && pinned_ ? policy->pins->find(site) : nullptr;
  if (pin != nullptr) {
    drawn = policy->pins->lane.has_value();
  } else if (drawn && rule == nullptr && policy != nullptr && policy->kernel) {
    check_parameters(site);
    const Enclosure::Scope apart(nullptr);  // a replay does not call the kernel
    if (const std::optional<Choice> choice = policy->kernel(site, run_->world.trace, rng)) {
      const Rule given{.action = Action::Initial};
      Decision decision =
          decide(site, &given, choice->value, policy->temperature, Noise(rng), true);
      const double log_prior = decision.log_prior.item();
      decision.log_weight = log_prior == -kInfinity ? log_prior : choice->log_weight;
      decision.log_proposal = log_prior == -kInfinity ? 0 : log_prior - choice->log_weight;
      return decision;
    }
  }
  return decide_for_lane(site, policy, rule, pin, lane_, rng);
}

void Engine::decide_site(const Site& site, const Rule* rule) {
  World& state = run_->world;
  check_count(site.address, site.location);
  auto& usual = *static_cast<Place*>(cursor_->last->next);
  Place& place =
      usual.kind == site.kind && usual.address == site.address && &usual != &places_.start()
          ? usual
          : place_of(fingerprint(0, site.address.parts()), site.kind, site.address, site.location);
  if (state.reached.contains(*cursor_, place.number)) {
    fail(Cause::Model, describe(site.address, site.location),
         ": the run has already used this address; in a loop, add the index to the name");
  }
  const Tally before = cursor_->tally;
  if (site.kind == SiteKind::Observe) check_gaps(place, site, before.events);
  Director* const director = mode_.director;
  std::optional<Decision> directed =
      director != nullptr ? director->choose(site, place, state) : std::nullopt;
  pass(place);

  bool drawn = false;
  const Policy* policy = mode_.policy;
  if (policy != nullptr && policy->witnessed(site.address, site.kind)) policy->witness(site, lane_);
  Decision decision = or_pardon(policy, [&] {
    Decision chosen = directed ? std::move(*directed) : choose(site, rule, drawn);
    check_weight(site, chosen.log_weight.item());
    return chosen;
  });
  const double log_weight = decision.log_weight.item();
  log_weight_ += log_weight;
  terms_.log_prior += decision.log_prior.item();
  terms_.log_likelihood += decision.log_likelihood.item();
  terms_.log_proposal += decision.log_proposal.item();
  state.missing += incomplete_events(site);
  most_missing_ = std::max(most_missing_, state.missing);
  if (log_weight == -kInfinity) {
    zero_weight_site_ = site;
    state.status = Status::Ended;
    must_suspend_ = true;
    return;
  }

  state.mark(before, record_of(place, site, decision));
  if (mode_.traced) state.trace.add(entry_of(site, decision, drawn), site.barrier);
  if (place.watched && mode_.collecting) {
    check_collector(place);
    collector_.add(place, lane_, decision.shown().array());
  }
  if (director != nullptr) {
    director->decided(site, decision);
    if (site.barrier && director->pauses()) must_suspend_ = true;
  }
  answer_ = std::move(decision.value);
  leave(site.barrier);
}

std::int64_t Engine::occurrence(const Address& place) {
  const std::uint64_t digest = fingerprint(0, place.parts());
  const World& state = world();
  const auto used = [&](std::int64_t count) {
    const Place* known = places_.find(fingerprint(digest, count));
    return known != nullptr && state.reached.contains(state.cursor, known->number);
  };
  // The counts in use are 0 to n - 1: double past n, then bisect.
  std::int64_t low = 0;
  std::int64_t high = 0;
  for (; used(high); high = 2 * high + 1) low = high + 1;
  while (low < high) {
    const std::int64_t middle = std::midpoint(low, high);
    used(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

}  // namespace worldfork::worlds

// Runs a model again with some latents changed (Wingate, Stuhlmüller and Goodman 2011). A latent
// keeps its old value if it can; otherwise it is drawn, and the value it had counts as dropped.
#include "trace/worlds/retracer.hpp"

#include "dist/atoms.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::worlds {
namespace {

const Law& source_of(const Site& site) {
  const Law& source = site.proposal ? site.proposal : site.law;
  if (!source.is_proper()) {
    fail(Cause::Unsupported, describe(site.address, site.location),
         ": a move must draw it afresh, but ", source.name(),
         " cannot be drawn from; give the site a proper prior or a proposal");
  }
  return source;
}

/// The log density with which a move would draw this visit's value.
double log_source(const Visit& visit) {
  const Law& source = source_of(visit.site());
  return visit.site().proposal ? sum(source.log_prob(visit.value)).item() : visit.log_prior;
}

/// Whether two interchangeable sites both give `value` a probability, or both a density.
bool measured_alike(const Site& a, const Site& b, const Expr& value) {
  if (a.law.parts().empty() || a.law.support().kind != Support::Kind::Mixed) return true;
  return all(has_atom_at(a.law, value) == has_atom_at(b.law, value)).item() != 0;
}

}  // namespace

bool interchangeable(const Site& a, const Site& b) {
  if (a.shape != b.shape) return false;
  if (a.law.family() == b.law.family() && a.law.parts().empty()) return true;
  return a.law.support().kind == b.law.support().kind && a.law.event_shape() == b.law.event_shape();
}

void Index::add(std::span<const Visit> visits, std::size_t first_position) {
  for (std::size_t i = 0; i < visits.size(); ++i) {
    if (visits[i].point == nullptr) continue;
    if (visits[i].id() >= positions_.size()) positions_.resize(visits[i].id() + 1, kAbsent);
    positions_[visits[i].id()] = first_position + i;
  }
}

void Index::remove(std::span<const Visit> visits) {
  for (const Visit& visit : visits) {
    if (visit.point != nullptr) positions_[visit.id()] = kAbsent;
  }
}

void Retracer::begin(Plan plan, Whereabouts from, std::size_t sites) {
  plan_ = std::move(plan);
  at = std::move(from);
  sites_ = sites;
  visits.clear();
  outcome = {};
  ++stretch_;
  for (const Change& change : plan_.changes) note(change.latent).change = &change;
}

Retracer::Note& Retracer::note(LatentId id) {
  if (id >= notes_.size()) notes_.resize(id + 1);
  if (notes_[id].stretch != stretch_) notes_[id] = {.stretch = stretch_};
  return notes_[id];
}

const Visit* Retracer::old_visit(LatentId id) const {
  const std::size_t position = plan_.old != nullptr ? plan_.index->position(id) : Index::kAbsent;
  return position == Index::kAbsent ? nullptr : &(*plan_.old)[position];
}

std::optional<Decision> Retracer::choose(const Site& site, Place& place, const World& world) {
  Visit& visit = visits.emplace_back(Visit{.place = &place, .kind = site.kind, .at = at});
  if (site.kind != SiteKind::Sample) return {};
  const Rule* rule = policy_.rule_for(site.address, site.kind);
  if (rule != nullptr && rule->action < Action::Propose) return {};

  visit.point = std::make_shared<World>(world);
  visit.point->status = Status::AtSite;
  visit.point->site = std::make_shared<const Site>(site);
  if (plan_.chance == nullptr) return {};
  check_parameters(site);
  return move(site, place.number);
}

Decision Retracer::move(const Site& site, LatentId id) {
  if (plan_.first_value) {
    const std::optional<Array> value = plan_.first_value(site);
    return value ? take(site, *value) : draw(site, nullptr);
  }
  note(id).reached = true;
  const Visit* old = old_visit(id);
  if (const Change* change = note(id).change) {
    if (change->kind == Change::Kind::Redraw) return draw(site, old);
    const bool fits = change->kind == Change::Kind::Set && change->value.shape() == site.shape;
    return fits ? take(site, change->value) : refuse(id);
  }
  const bool comparable = old != nullptr && interchangeable(old->site(), site);
  if (comparable) {
    Decision kept = take(site, old->value);
    const bool alike = measured_alike(old->site(), site, kept.value);
    if (alike && kept.log_prior.item() != -kInfinity) return kept;
    // With no changes the caller is `gfi::update`, which keeps every value.
    if (plan_.stranded == Stranded::Reject && (alike || plan_.changes.empty())) return kept;
    if (plan_.stranded == Stranded::Reject) return {.log_weight = -kInfinity};
  }
  outcome.restructured = true;
  Decision fresh = draw(site, old);
  if (comparable && log_density(old->site(), fresh.value).item() > -kInfinity &&
      measured_alike(old->site(), site, fresh.value)) {
    fresh.log_weight = -kInfinity;  // the way back would keep it
  }
  return fresh;
}

Decision Retracer::take(const Site& site, const Array& value) {
  Decision decision{.value = value.as(site.law.dtype())};
  decision.log_weight = decision.log_prior = log_density(site, decision.value);
  return decision;
}

Decision Retracer::draw(const Site& site, const Visit* replaced) {
  const Law& source = source_of(site);
  Decision decision = take(site, plan_.chance->draw(source, site.batch_shape()));
  outcome.log_forward +=
      (site.proposal ? sum(source.log_prob(decision.value)) : decision.log_prior).item();
  if (replaced != nullptr) outcome.log_reverse += log_source(*replaced);
  return decision;
}

Decision Retracer::refuse(LatentId id) {
  outcome.unmet = id;
  return {.log_weight = -kInfinity};
}

void Retracer::decided(const Site& site, const Decision& decision) {
  Visit& visit = visits.back();
  if (site.kind == SiteKind::Sample || site.kind == SiteKind::Deterministic) {
    visit.value = decision.value.array();
  }
  visit.log_prior = decision.log_prior.item();
  visit.log_likelihood = decision.log_likelihood.item();
  at.barriers += site.barrier ? 1 : 0;
}

void Retracer::scored(Place& place, double log_likelihood, bool barrier) {
  visits.push_back(
      {.place = &place, .kind = place.kind, .log_likelihood = log_likelihood, .at = at});
  at.barriers += barrier ? 1 : 0;
}

bool Retracer::reach_key(std::size_t next, std::size_t keys, const World& world) {
  if (next == 0 && at.depth++ == 0) {
    at.region = std::make_shared<const Region>(Region{world, sites_ + visits.size()});
  }
  if (at.depth == 1 && plan_.key) return true;
  if (at.depth == 1) at.key = next;
  if (next == keys && --at.depth == 0) at.region = nullptr;
  return false;
}

void Retracer::conclude(std::span<const Visit> replaced) {
  for (const Change& change : plan_.changes) {
    if (change.kind != Change::Kind::Set || note(change.latent).reached) continue;
    outcome.unmet = change.latent;
    outcome.log_target = -kInfinity;
    return;
  }
  for (const Visit& visit : replaced) {
    if (visit.point == nullptr || note(visit.id()).reached) continue;
    const Change* change = note(visit.id()).change;
    if (change != nullptr && change->kind == Change::Kind::Release) continue;
    outcome.restructured = true;
    outcome.log_reverse += log_source(visit);
  }
}

}  // namespace worldfork::worlds

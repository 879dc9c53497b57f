// Moves inside an independent region. One run pauses between the region's keys and then runs
// whichever key it is asked for, so a move costs one key whatever their number, and copies nothing.
//
// That trusts the model's word that the keys are independent. The word is checked before anything
// outside the key is used: the region and what follows it run again, and must score the same.
#include <algorithm>

#include "trace/worlds/walker.hpp"

namespace worldfork::worlds {

void PathWalker::find_keys() {
  keys_.reset();
  const std::vector<Visit>& visits = path_.visits;
  const auto last = std::find_if(visits.rbegin(), visits.rend(), [](const Visit& visit) {
    return visit.kind != SiteKind::Deterministic;
  });
  if (barriers_ || last == visits.rend() || last->at.region == nullptr) return;
  const Region& region = *last->at.region;
  const Ending& end = path_.end;
  if (end.at.depth != 0 || end.writes != region.start.writes ||
      end.noise != noise_of(region.start, region.sites)) {
    return;
  }
  for (std::size_t i = region.sites; i < visits.size(); ++i) {
    if (visits[i].point == nullptr) continue;
    keys_ = Keys{.region = last->at.region, .first = i, .point = visits[i].point};
    return;
  }
}

bool PathWalker::in_one_key(std::span<const Change> changes, std::size_t first) const {
  if (!keys_ || first == Index::kAbsent || first < keys_->first) return false;
  return std::ranges::all_of(changes, [&](const Change& change) {
    return !has(change.latent) || visit_of(change.latent).at.key == path_.visits[first].at.key;
  });
}

std::optional<Outcome> PathWalker::run_key(std::size_t position, Retracer::Plan plan) {
  const std::vector<Visit>& visits = path_.visits;
  const Region& region = *keys_->region;
  const std::size_t key = visits[position].at.key;
  if (keys_->server == nullptr) {
    Chance unused({});
    std::unique_ptr<Run> server = engine_->rewind(*keys_->point, {});
    retracer_.begin({.old = &visits, .index = &index_, .chance = &unused, .key = key},
                    visits[keys_->first].at, keys_->first);
    if (!retrace(*server) || !server->world.suspended()) return {};
    keys_->server = std::move(server);
  }

  const auto in_key = [&](std::size_t i) {
    return visits[i].at.region.get() == &region && visits[i].at.key == key;
  };
  std::size_t first = position;
  std::size_t last = position;
  while (first > 0 && in_key(first - 1)) --first;
  while (last < visits.size() && in_key(last)) ++last;

  std::unique_ptr<Run> server = std::move(keys_->server);
  server->world = region.start;
  server->world.cursor.key = plan.chance->key();
  plan.key = key;
  retracer_.begin(std::move(plan), {visits[first].at.barriers, keys_->region, key, 1}, first);
  const bool possible = retrace(*server);
  const World& world = server->world;
  if (!possible) return retracer_.outcome;
  if (!world.suspended() || world.writes != region.start.writes ||
      noise_of(world, region.sites + retracer_.visits.size()) !=
          noise_of(region.start, region.sites)) {
    return {};
  }
  keys_->server = std::move(server);
  return put_on_trial(first, last);
}

void PathWalker::refresh() {
  if (!keys_ || !keys_->stale) return;
  path_.visits[keys_->first].point = keys_->point;
  repeat(keys_->first,
         "The keys of an independent region must not affect one another, nor whether a later site "
         "is reached: make them independent, or use a plain loop");
}

}  // namespace worldfork::worlds

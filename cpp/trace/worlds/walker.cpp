// Randomness without a site, and the results of effects, are kept before the first changed latent
// and drawn afresh after it. That proposes them from their prior, so they cancel in the ratio.
#include "trace/worlds/walker.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "trace/given.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::worlds {
namespace {

/// A given latent may be absent from some runs; absent from this many, it is misspelt.
constexpr std::size_t kMostStartsWithoutGiven = 50;

bool is_latent(const Visit& visit) { return visit.point != nullptr; }
bool has_score(const Visit& visit) { return visit.kind != SiteKind::Deterministic; }

bool same_latents(std::span<const Visit> a, std::span<const Visit> b) {
  return std::ranges::equal(a | std::views::filter(is_latent), b | std::views::filter(is_latent),
                            [](const Visit& x, const Visit& y) {
                              return x.place == y.place && x.at.barriers == y.at.barriers &&
                                     interchangeable(x.site(), y.site());
                            });
}

}  // namespace

PathWalker::PathWalker(std::shared_ptr<Engine> engine, const WalkerOptions& options)
    : engine_(std::move(engine)),
      policy_(options.policy != nullptr ? *options.policy : Policy{}),
      barriers_(options.barriers),
      retracer_(policy_) {
  engine_->configure({.policy = &policy_, .to_end = true, .director = &retracer_});
}

PathWalker::~PathWalker() { engine_->configure({}); }

void PathWalker::restrict(Selector movable, std::size_t lag) {
  movable_ = std::move(movable);
  lag_ = lag;
  in_population_ = true;
}

Path PathWalker::exchange(Path path, Lane lane, std::optional<std::size_t> barriers) {
  refresh();
  index_.remove(path_.visits);
  std::swap(path, path_);
  index_.add(path_.visits, 0);
  lane_ = lane;
  barriers_ = barriers;
  ++structure_;
  find_keys();
  return path;
}

std::optional<std::string> PathWalker::start(Key key, const SiteValues& given) {
  keys_.reset();
  exchange({}, 0, barriers_);
  Chance chance(key);
  Given values(given);
  const auto first_value = [&](const Site& site) -> std::optional<Array> {
    if (std::optional<Array> value = values.take(site)) return value;
    if (site.proposal || site.law.is_proper()) return {};
    return interior_point(site, chance.rng());
  };
  const Outcome outcome = run_rest({}, {.chance = &chance, .first_value = first_value});
  if (!outcome.possible()) return outcome.invalid ? fault_ : engine_->last_zero_weight();
  accept();
  if (const Address* name = values.unused()) {
    std::string complaint =
        text("a starting value is given for ", *name, ", which is not a latent of the model");
    if (++starts_without_given_ < kMostStartsWithoutGiven) return complaint;
    fail(Cause::Option, complaint);
  }
  starts_without_given_ = 0;
  if (path_.end.noise == 0) {
    repeat(
        {},
        "The model depends on state outside its world, such as a global or a random generator of "
        "its own. Keep state in locals or slots, draw from rng(), and wrap outside calls in "
        "effect()");
  }
  return {};
}

std::span<const LatentId> PathWalker::latents() {
  if (std::exchange(listed_, structure_) == structure_) return latents_;
  latents_.clear();
  for (const Visit& visit : path_.visits | std::views::filter(is_latent)) {
    if (lag_ != 0 && visit.at.barriers + lag_ < barriers_.value_or(0)) continue;
    if (movable_(visit.place->address, SiteKind::Sample)) latents_.push_back(visit.id());
  }
  return latents_;
}

const Latent& PathWalker::latent(LatentId id) const {
  if (id >= descriptions_.size()) descriptions_.resize(id + 1);
  auto& [structure, description] = descriptions_[id];
  if (std::exchange(structure, structure_) != structure_) {
    const Site& site = visit_of(id).site();
    description = {site.address,           site.location,    site.batch_shape(),
                   site.law.event_shape(), site.law.dtype(), site.law.support().kind,
                   site.law.is_proper()};
  }
  return description;
}

double PathWalker::total(double Visit::* term) const {
  double sum = 0;
  for (const Visit& visit : path_.visits) sum += visit.*term;
  return sum;
}

double PathWalker::log_target(std::span<const Visit> visits) const {
  const double temperature = policy_.temperature;
  double sum = 0;
  for (const Visit& visit : visits) {
    sum += visit.log_prior + (temperature == 0 ? 0 : temperature * visit.log_likelihood);
  }
  return sum;
}

Outcome PathWalker::propose(std::span<const Change> changes, Stranded stranded, Chance& chance) {
  const Retracer::Plan plan{.old = &path_.visits,
                            .index = &index_,
                            .changes = changes,
                            .stranded = stranded,
                            .chance = &chance};
  std::size_t first = Index::kAbsent;
  for (const Change& change : changes) first = std::min(first, index_.position(change.latent));
  if (in_one_key(changes, first)) {
    if (const std::optional<Outcome> outcome = run_key(first, plan)) return *outcome;
  }
  refresh();
  return run_rest(first == Index::kAbsent ? std::nullopt : std::optional(first), plan);
}

bool PathWalker::retrace(Run& run) {
  try {
    engine_->proceed(run, lane_);
  } catch (const Error& error) {
    if (error.cause() != Cause::Numerical) throw;
    fault_ = error.what();
    retracer_.outcome.invalid = true;
  }
  if (run.world.status == Status::Ended) retracer_.outcome.log_target = -kInfinity;
  return retracer_.outcome.possible();
}

std::unique_ptr<Run> PathWalker::rewind(std::size_t position, Key key) {
  World& point = *path_.visits[position].point;
  const auto events = [](const World& world) {
    return world.anchor ? world.anchor->world.cursor.tally.events : 0;
  };
  // An earlier move may have left a later anchor than the one that this point was made with.
  for (std::size_t i = position; i-- > 0;) {
    const World* earlier = path_.visits[i].point.get();
    if (earlier == nullptr) continue;
    if (earlier->cursor.tally.events <= events(point)) break;
    if (events(*earlier) > events(point)) point.anchor = earlier->anchor;
  }
  return engine_->rewind(point, key);
}

Outcome PathWalker::run_rest(std::optional<std::size_t> position, Retracer::Plan plan) {
  const std::size_t first = position.value_or(0);
  const std::shared_ptr<World> point = position ? path_.visits[first].point : nullptr;
  const Key key = plan.chance->key();
  std::unique_ptr<Run> run = position ? rewind(first, key) : engine_->create(key);
  plan.barriers = barriers_;
  retracer_.begin(std::move(plan), position ? path_.visits[first].at : Whereabouts{}, first);
  if (!retrace(*run)) return retracer_.outcome;

  const bool paused = path_.end.run != nullptr && path_.end.run->world.suspended();
  if (in_population_ && paused && !run->world.suspended()) return {.log_target = -kInfinity};

  if (position) retracer_.visits.front().point = point;  // it has no mark of this move
  const World& world = run->world;
  Ending end{retracer_.at, noise_of(world, first + retracer_.visits.size()), world.writes,
             std::move(run)};
  Outcome outcome = put_on_trial(first, path_.visits.size());
  outcome.restructured |=
      std::max(end.noise, path_.end.noise) > (position ? noise_of(*point, first) : 0);
  if (trial_) trial_->end = std::exchange(path_.end, std::move(end));
  return outcome;
}

Outcome PathWalker::put_on_trial(std::size_t first, std::size_t last) {
  const auto old = std::span(path_.visits).subspan(first, last - first);
  retracer_.conclude(old);
  Outcome outcome = retracer_.outcome;
  if (!outcome.possible()) return outcome;
  outcome.log_target = log_target(retracer_.visits) - log_target(old);
  trial_ = {first, retracer_.visits.size()};
  swap_visits(first, old.size());
  return outcome;
}

void PathWalker::swap_visits(std::size_t first, std::size_t count) {
  std::vector<Visit>& visits = path_.visits;
  std::vector<Visit>& others = retracer_.visits;
  const auto old = std::span(visits).subspan(first, count);
  if (!same_latents(old, others)) ++structure_;
  index_.remove(old);
  const auto common = static_cast<std::ptrdiff_t>(std::min(count, others.size()));
  const auto rest = std::swap_ranges(others.begin(), others.begin() + common,
                                     visits.begin() + static_cast<std::ptrdiff_t>(first));
  if (others.size() == count) return index_.add(old, first);
  if (others.size() > count) {
    visits.insert(rest, std::move_iterator(others.begin() + common),
                  std::move_iterator(others.end()));
    others.resize(count);
  } else {
    const auto end = rest + (static_cast<std::ptrdiff_t>(count) - common);
    others.insert(others.end(), std::move_iterator(rest), std::move_iterator(end));
    visits.erase(rest, end);
  }
  index_.add(std::span(visits).subspan(first), first);
}

void PathWalker::accept() {
  if (!trial_) fail(Cause::State, "there is no possible move to accept");
  const bool one_key = !trial_->end;
  trial_.reset();
  if (one_key) {
    keys_->stale = true;
  } else {
    find_keys();
  }
}

void PathWalker::reject() {
  if (!trial_) return;
  swap_visits(trial_->first, trial_->count);
  if (trial_->end) path_.end = std::move(*trial_->end);
  trial_.reset();
}

void PathWalker::repeat(std::optional<std::size_t> position, const char* cause) {
  const struct Checking {
    Engine& engine;
    ~Checking() { engine.set_checking(false); }
  } checking{*engine_};
  engine_->set_checking(true);
  Chance chance({});
  const Outcome outcome =
      run_rest(position, {.old = &path_.visits, .index = &index_, .chance = &chance});
  if (!outcome.possible()) {
    fail(Cause::Model, outcome.invalid ? fault_ : engine_->last_zero_weight(),
         ": this was possible, but is not when the model runs again with the same latents. ",
         cause);
  }
  auto now = std::span(path_.visits).subspan(trial_->first) | std::views::filter(has_score);
  auto before = retracer_.visits | std::views::filter(has_score);
  const auto [a, b] = std::ranges::mismatch(now, before, [](const Visit& x, const Visit& y) {
    return x.place == y.place &&
           alike(x.log_prior + x.log_likelihood, y.log_prior + y.log_likelihood);
  });
  if (a != now.end() || b != before.end()) {
    const Place& place = *(a != now.end() ? a->place : b->place);
    fail(Cause::Model, describe(place.address, place.location),
         " is scored differently when the model runs again with the same latents. ", cause);
  }
  accept();
}

bool PathWalker::has_leading_noise() const {
  if (path_.end.noise == 0) return false;
  const auto first = std::ranges::find_if(path_.visits, is_latent);
  return first == path_.visits.end() || noise_of(*first->point, first - path_.visits.begin()) > 0;
}

Reach PathWalker::reach(LatentId id) {
  if (keys_ && visit_of(id).at.region == keys_->region) return Reach::Key;
  refresh();
  // A Python function becomes resumable the first time that it stops.
  for (int attempt = 0; attempt < 2; ++attempt) rewind(index_.position(id), {});
  return visit_of(id).point->anchor != nullptr ? Reach::Suffix : Reach::Whole;
}

std::size_t PathWalker::remember() {
  refresh();
  logbook_.add(path_);
  return logbook_.bytes();
}

Returns PathWalker::write_back(std::span<Walker* const> chains, std::size_t draws, Sink& sink) {
  Returns returns;
  for (Walker* chain : chains)
    dynamic_cast<PathWalker&>(*chain).logbook_.hand_over(draws, *engine_, returns);
  engine_->collector().flush(sink, returns.objects.size());
  return returns;
}

PopulationStats PathWalker::stats() const {
  PopulationStats stats = engine_->stats(false);
  if (!fault_.empty()) stats.warnings.push_back(fault_);
  return stats;
}

}  // namespace worldfork::worlds

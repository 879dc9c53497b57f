// Conditional SMC. The retained run has no fixed slot: it takes
// its place among the sorted ancestors, which changes nothing, since lanes are exchangeable.
// With moves, the chain's state is a record of latents and noise (see trajectory.cpp); or, with a
// reversible kernel and no ancestor sampling, the run alone, which is unwound before each filter.
#include "infer/particle/node.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "infer/particle/chains.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::particle {
namespace {

SmcOptions without_moves(SmcOptions options) {
  options.rejuvenate = {};
  options.anchors = Selector::all();
  options.lag = 0;
  return options;
}

}  // namespace

Node::Node(const std::string& method, bool samples_ancestors, const Model& model,
           const SmcOptions& options, Monitor& monitor)
    : samples_ancestors_(samples_ancestors),
      model_(model),
      options_(with_names_checked(options)),
      filter_(for_stages(method, options)),
      monitor_(monitor),
      unwinds_(options.rejuvenate.reversible && !samples_ancestors),
      replayed_(unwinds_ ? without_moves(options_) : options_),
      follower_(method, model, replayed_, monitor),
      unwinder_(model, options_, monitor) {}

double Node::run(Key key, Trajectory* retained, Trajectory& drawn) {
  chance_ = Chance(key);
  if (retained == nullptr) return filter(nullptr, drawn);
  retained->padding = chance_.key();
  if (!unwinds_) return filter(retained, drawn);
  const Trajectory unwound = unwinder_.unwind(*retained, chance_);
  return filter(&unwound, drawn);
}

void Node::trust_names() {
  if (std::exchange(started_, true)) return;
  filter_ = options_;
  filter_.keep = Selector::kind(SiteKind::Sample);
}

void Node::start(Key key, Trajectory& trajectory) {
  chance_ = Chance(key);
  for (std::size_t attempt = 0; attempt < kMostStarts; ++attempt) {
    if (filter(nullptr, trajectory) > -kInfinity) return;
  }
  refuse_start(filter_.particles, last_zero_);
}

double Node::filter(const Trajectory* retained, Trajectory& drawn) {
  Sweep sweep(model_, filter_, chance_.key(), monitor_, Sweep::Purpose::Stages);
  Pins pins{.lane = 0};
  if (retained != nullptr) sweep.pin(pins);
  for (std::size_t stage = 0;; ++stage) {
    if (retained != nullptr) pins.values = retained->latents(stage);
    const bool at_barrier = sweep.try_advance();
    if (retained != nullptr && sweep.log_weights()[*pins.lane] == -kInfinity)
      follower_.fail_to_repeat();
    if (!at_barrier) break;
    if (retained == nullptr) {
      sweep.resample(sweep.draw_ancestors(Resampling::Multinomial, filter_.particles));
    } else {
      pins.lane = resample_around(sweep, static_cast<Lane>(*pins.lane), *retained, stage + 1);
    }
    if (filter_.rejuvenate.bind) move(sweep, retained, static_cast<Lane>(*pins.lane), stage + 1);
  }
  if (sweep.extinct()) {
    if (!started_) last_zero_ = sweep.population().last_zero_weight();
    return -kInfinity;
  }
  if (!started_) sweep.check_names();
  if (unwinds_) sweep.settle_paths();
  read_trajectory(sweep.paths(), static_cast<Lane>(chance_.pick(sweep.weights())), drawn);
  if (unwinds_) drawn = unwinder_.divide(drawn.stages[0].latents, chance_.key());
  runs_ = sweep.population().stats();
  trust_names();
  return sweep.log_evidence();
}

/// The moves before `stage`. If there is a retained run, it is in `lane`.
void Node::move(Sweep& sweep, const Trajectory* retained, Lane lane, std::size_t stage) {
  if (!unwinds_) {
    std::optional<std::pair<std::size_t, Key>> kept;
    if (retained != nullptr) kept.emplace(lane, retained->noise(stage));
    return move_and_record(sweep, chance_, kept);
  }
  std::vector<Lane> others(filter_.particles);
  std::iota(others.begin(), others.end(), 0);
  if (retained != nullptr) others.erase(others.begin() + lane);
  sweep.rejuvenate([this](Lane /*lane*/) { return chance_.key(); }, others);
  if (retained == nullptr || stage >= retained->stages.size()) return;
  unwinder_.land(sweep.population(), lane, retained->stages[stage], chance_);
}

/// The other lanes draw their ancestors from all. Returns the retained run's new lane.
std::size_t Node::resample_around(Sweep& sweep, Lane parent, const Trajectory& future,
                                  std::size_t first) {
  if (samples_ancestors_) {
    parent =
        follower_.draw_ancestor(sweep.population(), sweep.log_weights(), future, first, chance_);
    ++ancestors_drawn_;
  }
  const std::span<const Lane> others =
      sweep.draw_ancestors(Resampling::Multinomial, filter_.particles - 1);
  const auto place = std::ranges::lower_bound(others, parent) - others.begin();
  ancestors_.assign(others.begin(), others.end());
  ancestors_.insert(ancestors_.begin() + place, parent);
  sweep.resample(ancestors_);
  return static_cast<std::size_t>(place);
}

}  // namespace worldfork::particle

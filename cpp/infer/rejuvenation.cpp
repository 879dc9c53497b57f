// Resample-move (Gilks and Berzuini 2001): after a resampling, each particle takes a step that
// leaves the target up to its barrier invariant, so no weight changes. SMCP3 (Lew et al. 2023)
// takes any step with a way back, and weighs it. A run that has ended does not move, and no move
// ends one.
#include "infer/rejuvenation.hpp"

#include <optional>

#include "worldfork/core/error.hpp"

namespace worldfork {

Selector movable_sites(const SmcOptions& options) {
  if (!has_moves(options)) {
    if (options.anchors.is_all() && options.lag == 0) return {};
    fail(Cause::Option, "anchors and lag would be ignored without rejuvenate or smcp3");
  }
  if (options.rejuvenate.needs_warmup || options.smcp3.needs_warmup) {
    fail(Cause::Option,
         "particles have no warm-up in which a kernel could tune itself: give it a step_size");
  }
  if (options.rejuvenate.bind && options.resample_threshold == 0) {
    fail(Cause::Option, "rejuvenate would be ignored, since the particles are never resampled");
  }
  if (options.anchors.is_none()) fail(Cause::Option, "anchors names no site to move");
  return options.anchors;
}

void Rejuvenator::move(Population& lanes, const Policy& policy,
                       const std::function<Key(Lane)>& key_of, Monitor& monitor,
                       std::span<double> log_weights, std::span<const Lane> subset) {
  Policy unpinned = policy;
  unpinned.pins = nullptr;
  std::optional<Mover> mover;
  double log_weight = 0;
  const auto step = [&](Lane lane, Walker& walker) {
    if (!mover) {
      mover.emplace(kernel_, walker,
                    MoverOptions{.monitor = &monitor,
                                 .coverage = &coverage_,
                                 .log_weight = log_weights.empty() ? nullptr : &log_weight});
    }
    Chance chance(key_of(lane));
    log_weight = 0;
    mover->step(chance);
    if (!log_weights.empty()) log_weights[lane] += log_weight;
  };
  lanes.revise({.policy = &unpinned, .subset = subset, .move = step});
  if (!mover) return;
  counts_.proposed += mover->counts.proposed;
  counts_.accepted += mover->counts.accepted;
  counts_.invalid += mover->counts.invalid;
}

void Rejuvenator::check_names(std::span<const Address> latents) {
  for (const Address& address : latents) coverage_.notice(address);
  coverage_.check();
}

}  // namespace worldfork

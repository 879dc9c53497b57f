// Forward filtering, backward sampling (Godsill, Doucet and West 2004), in the form for models that
// need not be Markov (Lindsten and Schön 2013): each stage of a run comes from a particle of that
// stage, drawn as the ancestor of the stages after it.
#include "infer/particle/smoothing.hpp"

#include <deque>

#include "infer/particle/chains.hpp"
#include "infer/particle/trajectory.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::particle {
namespace {

/// The filter at the end of one stage, before it resampled.
struct Snapshot {
  Ancestry latents;
  std::vector<double> log_weights;
  std::unique_ptr<Population> lanes;
};

}  // namespace

Posterior smooth(const Model& model, const SmcOptions& options) {
  if (has_moves(options))
    fail(Cause::Option, "smooth needs the particles as they were drawn, so it cannot follow moves");
  const Key key = Key::from_seed(options.seed);
  Chance chance(key.split(1));
  ThreadedMonitor monitor(options);
  const SmcOptions filter = for_stages("smooth", options);
  Sweep sweep(model, filter, key.split(0), monitor, Sweep::Purpose::Stages);
  std::deque<Snapshot> snapshots;
  std::size_t bytes = 0;
  for (bool at_barrier = true; at_barrier;) {
    at_barrier = sweep.advance();
    const std::span<const double> log_weights = sweep.log_weights();
    snapshots.push_back({sweep.take_paths(),
                         {log_weights.begin(), log_weights.end()},
                         at_barrier ? sweep.population().fork(chance.key()) : nullptr});
    // The lanes' state is taken to be the size of their latents.
    check_room(bytes += 2 * snapshots.back().latents.bytes() + log_weights.size_bytes(),
               options.limits.memory);
    if (at_barrier) sweep.resample_if_degenerate();
  }
  sweep.check_names();

  const SmcOptions checked = with_names_checked(options);
  Follower follower("smooth", model, checked, monitor);
  monitor.progress = {.total = options.smooth};
  std::deque<Path> runs;
  std::vector<const Path*> paths;
  Trajectory trajectory{std::vector<Stage>(snapshots.size())};
  while (paths.size() < options.smooth) {
    for (std::size_t stage = snapshots.size(); stage-- > 0;) {
      const Snapshot& then = snapshots[stage];

      const Lane lane = then.lanes ? follower.draw_ancestor(*then.lanes, then.log_weights,
                                                            trajectory, stage + 1, chance)
                                   : static_cast<Lane>(chance.pick(sweep.weights()));
      read_stage(then.latents.generations().back(), lane, trajectory.stages[stage]);
    }
    paths.push_back(&runs.emplace_back(
        follower.replay(trajectory, chance.key(), paths.empty() ? nullptr : paths.back())));
    check_room(bytes += bytes_of(runs.back()), options.limits.memory);
    ++monitor.progress.done;
  }
  snapshots.clear();

  Posterior result = gather("smc", model, checked, paths);
  sweep.describe(result);
  return result;
}

}  // namespace worldfork::particle

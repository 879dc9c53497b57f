// A population on the worlds engine whose lanes keep their paths, so that moves can change them.
#include <algorithm>

#include "trace/worlds/walker.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::worlds {
namespace {

void add(std::span<double> totals, Lane lane, double term) {
  if (!totals.empty()) totals[lane] += term;
}

class MovableRuns final : public Population {
 public:
  MovableRuns(std::shared_ptr<Engine> engine, Selector movable, std::size_t lag, Key key)
      : engine_(std::move(engine)), movable_(std::move(movable)), lag_(lag), key_(key) {}

  void launch(std::size_t size) {
    for (auto& run : engine_->create_all(size, next_keys())) {
      lanes_.emplace_back().path.end.run = std::move(run);
    }
  }

  std::size_t size() const override { return lanes_.size(); }

  bool advance(const Step& step) override {
    const Policy policy = step.policy != nullptr ? *step.policy : Policy{};
    if (policy.kernel) fail(Cause::Option, "runs that a site kernel decides cannot be moved");
    Retracer retracer(policy);
    const struct Directing {
      Engine& engine;
      ~Directing() { engine.configure({}); }
    } directing{*engine_};
    engine_->configure({.policy = &policy,
                        .to_end = true,
                        .collecting = step.sink != nullptr,
                        .gathering = true,
                        .director = &retracer});
    const bool any_waiting =
        engine_->in_rounds(step.subset, [&](std::span<const Lane> lanes, std::vector<Lane>& held) {
          bool any = false;
          for_each(lanes, [&](Lane lane) {
            any |= advance_lane(lane, step, retracer);
            if (lanes_[lane].path.end.run->world.status == Status::Waiting) held.push_back(lane);
          });
          return any;
        });
    if (step.sink != nullptr) engine_->collector().flush(*step.sink, size());
    return any_waiting;
  }

  void select(std::span<const Lane> ancestors) override {
    constexpr Lane kUnclaimed = ~Lane{0};
    std::vector<Lane> heirs(size(), kUnclaimed);
    for (Lane lane = 0; lane < ancestors.size(); ++lane) heirs.at(ancestors[lane]) = lane;
    std::vector<Particle> next(ancestors.size());
    const Key keys = next_keys();
    for (Lane lane = 0; lane < ancestors.size(); ++lane) {
      Particle& parent = lanes_[ancestors[lane]];
      next[lane] =
          heirs[ancestors[lane]] == lane ? std::move(parent) : copy(parent, keys.split(lane));
    }
    lanes_ = std::move(next);
  }

  std::unique_ptr<Population> fork(Key key) override {
    auto twin = std::make_unique<MovableRuns>(engine_, movable_, lag_, key);
    const Key keys = twin->next_keys();
    for (Lane lane = 0; lane < size(); ++lane)
      twin->lanes_.push_back(copy(lanes_[lane], keys.split(lane)));
    return twin;
  }

  void revise(const Revision& revision) override {
    PathWalker walker(engine_, {.policy = revision.policy});
    walker.restrict(movable_, lag_);
    for_each(revision.subset, [&](Lane lane) {
      Particle& particle = lanes_[lane];
      const Status status = particle.path.end.run->world.status;
      // How often a run that ended early would be moved depends on the other lanes.
      if (status != (particle.barriers ? Status::AtBarrier : Status::Finished)) return;
      walker.exchange(std::move(particle.path), lane, particle.barriers);
      revision.move(lane, walker);
      particle.path = walker.exchange({}, lane, {});
    });
  }

  void paths(Sink& sink) override {
    for (Lane lane = 0; lane < size(); ++lane) {
      for (const Visit& visit : lanes_[lane].path.visits) {
        if (visit.place->watched) engine_->collector().add(*visit.place, lane, visit.value);
      }
    }
    engine_->collector().flush(sink, size());
  }

  Returns returns() override {
    Returns all;
    for (const Particle& particle : lanes_)
      all.objects.push_back(particle.path.end.run->world.result);
    return all;
  }

  std::string last_zero_weight() override { return engine_->last_zero_weight(); }
  PopulationStats stats() const override { return engine_->stats(); }

 private:
  struct Particle {
    Path path;
    /// Where its target ends; nothing for the model's end.
    std::optional<std::size_t> barriers = 0;
  };

  Key next_keys() { return key_.split(generation_++); }

  template <class Action>
  void for_each(std::span<const Lane> subset, const Action& action) {
    for (std::size_t i = 0; i < (subset.empty() ? size() : subset.size()); ++i) {
      action(subset.empty() ? static_cast<Lane>(i) : subset[i]);
    }
  }

  Particle copy(const Particle& parent, Key key) {
    const Ending& end = parent.path.end;
    return {{parent.path.visits, {end.at, end.noise, end.writes, engine_->fork(*end.run, key)}},
            parent.barriers};
  }

  bool advance_lane(Lane lane, const Step& step, Retracer& retracer) {
    auto& [path, barriers] = lanes_[lane];
    Run& run = *path.end.run;
    if (run.world.status != Status::Waiting) {
      barriers = step.to_end || !barriers ? std::nullopt : std::optional(*barriers + 1);
    }
    if (!step.log_weight.empty() && step.log_weight[lane] == -kInfinity) engine_->abandon(run);
    if (run.world.status == Status::Ended) add(step.log_weight, lane, -kInfinity);
    if (run.world.status >= Status::Finished) return false;

    engine_->anchor(run);
    engine_->take_terms();
    retracer.begin({.barriers = barriers}, path.end.at, path.visits.size());
    add(step.log_weight, lane, engine_->proceed(run, lane));
    const Terms terms = engine_->take_terms();
    add(step.log_prior, lane, terms.log_prior);
    add(step.log_likelihood, lane, terms.log_likelihood);
    add(step.log_proposal, lane, terms.log_proposal);
    if (run.world.status == Status::Ended) return false;
    std::ranges::move(retracer.visits, std::back_inserter(path.visits));
    path.end = {retracer.at, noise_of(run.world, path.visits.size()), run.world.writes,
                std::move(path.end.run)};
    return run.world.status == Status::AtBarrier;
  }

  std::shared_ptr<Engine> engine_;  // first, so that it outlives the runs
  Selector movable_;
  std::size_t lag_;
  Key key_;
  std::uint64_t generation_ = 0;
  std::vector<Particle> lanes_;
};

}  // namespace

std::unique_ptr<Population> movable_runs(std::shared_ptr<Engine> engine, const Launch& launch) {
  if (launch.share_prefix) fail(Cause::Option, "runs that share their prefix cannot be moved");
  auto runs =
      std::make_unique<MovableRuns>(std::move(engine), launch.movable, launch.lag, launch.key);
  runs->launch(launch.size);
  return runs;
}

}  // namespace worldfork::worlds

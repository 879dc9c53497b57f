// A population on the worlds engine: one run for each lane.
#include "worldfork/trace/population.hpp"

#include <algorithm>
#include <utility>

#include "trace/worlds/engine.hpp"
#include "trace/worlds/walker.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::worlds {
namespace {

/// The first step after which runs have taken turns, so that one may have seen another's writes.
constexpr std::size_t kAuditedStep = 2;
constexpr std::size_t kStepWork = 50;
constexpr std::size_t kLanesInCache = 256;
constexpr std::size_t kLead = 6;
constexpr Lane kUnclaimed = ~Lane{0};

enum class Pass { Advance, Select };

void add(std::span<double> totals, Lane lane, double term) {
  if (!totals.empty()) totals[lane] += term;
}

/// The lanes below `count` that pass `test`, found with no branch to mispredict.
template <class Test>
void list_lanes(std::vector<Lane>& lanes, std::size_t count, const Test& test) {
  lanes.resize(count);
  std::size_t found = 0;
  for (Lane lane = 0; lane < count; ++lane) {
    lanes[found] = lane;
    found += test(lane) ? 1 : 0;
  }
  lanes.resize(found);
}

class Runs final : public Population {
 public:
  Runs(std::shared_ptr<Engine> engine, Key key) : engine_(std::move(engine)), key_(key) {}

  void launch(const Launch& launch) {
    check_size(launch.size);
    share_prefix_ = launch.share_prefix;
    runs_ = engine_->create_all(launch.size, next_keys());
  }

  std::size_t size() const override { return runs_.size(); }

  bool advance(const Step& step) override {
    return or_discard([&] {
      const bool has_kernel = step.policy != nullptr && step.policy->kernel;
      if (steps_++ == 0) traced_ = has_kernel;
      if (has_kernel && !traced_) {
        fail(Cause::Option, "a kernel reads the trace, so it must be given from the first step");
      }
      if (std::exchange(share_prefix_, false) && !runs_.empty()) run_prefix();
      const bool densities =
          !step.log_prior.empty() || !step.log_likelihood.empty() || !step.log_proposal.empty();
      engine_->configure({.policy = step.policy,
                          .to_end = step.to_end,
                          .densities = densities,
                          .traced = traced_,
                          .collecting = step.sink != nullptr,
                          .gathering = true});
      const bool any_waiting = engine_->in_rounds(
          step.subset, [&](std::span<const Lane> lanes, std::vector<Lane>& held) {
            return advance_lanes(step, densities, lanes, held);
          });
      if (step.sink != nullptr) engine_->collector().flush(*step.sink, size());
      if (steps_ == kAuditedStep) audit_waiting();
      return any_waiting;
    });
  }

  void select(std::span<const Lane> ancestors) override {
    or_discard([&] {
      check_size(ancestors.size());
      // One child of each ancestor is the run itself. The others reuse the memory of the childless.
      heirs_.assign(size(), kUnclaimed);
      for (Lane lane = 0; lane < ancestors.size(); ++lane) heirs_.at(ancestors[lane]) = lane;
      list_lanes(childless_, size(), [&](Lane lane) { return heirs_[lane] == kUnclaimed; });
      list_lanes(forks_, ancestors.size(),
                 [&](Lane lane) { return heirs_[ancestors[lane]] != lane; });

      // Each spare ends just before its fork is made, so there are never more runs than lanes.
      const std::size_t spares = std::min(childless_.size(), forks_.size());
      for (const Lane lane : std::span(childless_).subspan(spares)) runs_[lane] = nullptr;
      next_.resize(ancestors.size() + 1);  // the last entry takes what no lane does
      const Key keys = next_keys();
      for (std::size_t i = 0; i < forks_.size(); ++i) {
        prefetch_ahead<Pass::Select>(i, forks_.size(),
                                     [&](std::size_t k) { return ancestors[forks_[k]]; });
        prefetch_ahead<Pass::Select>(i, spares, [&](std::size_t k) { return childless_[k]; });
        const Lane lane = forks_[i];
        next_[lane] = engine_->fork(*runs_[ancestors[lane]], keys.split(lane),
                                    i < spares ? std::move(runs_[childless_[i]]) : nullptr);
      }
      for (Lane lane = 0; lane < size(); ++lane) {
        next_[std::min<std::size_t>(heirs_[lane], ancestors.size())] = std::move(runs_[lane]);
      }
      next_.pop_back();
      runs_.swap(next_);
      next_.clear();
    });
  }

  std::unique_ptr<Population> fork(Key key) override {
    check_usable();
    auto twin = std::make_unique<Runs>(engine_, key);
    twin->steps_ = steps_;
    twin->traced_ = traced_;
    twin->share_prefix_ = share_prefix_;
    const Key keys = twin->next_keys();
    for (Lane lane = 0; lane < size(); ++lane) {
      twin->runs_.push_back(engine_->fork(*runs_[lane], keys.split(lane)));
    }
    return twin;
  }

  bool converged(std::span<const double> log_weights) override {
    check_usable();
    const Run* first = nullptr;
    for (Lane lane = 0; lane < size(); ++lane) {
      if (log_weights[lane] == -kInfinity) continue;
      const Run& run = *runs_[lane];
      // Slots cannot be compared, and unnamed sites are numbered by the addresses so far.
      if (run.world.status != Status::AtBarrier || run.world.store.size() > 0) return false;
      if (first == nullptr) {
        first = &run;
      } else if (run.world.cursor.tally.addresses != first->world.cursor.tally.addresses ||
                 !run.coroutine->same_state(*first->coroutine)) {
        return false;
      }
    }
    return true;
  }

  Returns returns() override {
    check_usable();
    Returns all;
    all.objects.reserve(size());
    for (const auto& run : runs_) all.objects.push_back(run->world.result);
    return all;
  }

  std::string last_zero_weight() override { return engine_->last_zero_weight(); }
  PopulationStats stats() const override { return engine_->stats(); }

 private:
  Key next_keys() { return key_.split(generation_++); }

  void check_usable() const {
    if (failed_) fail(Cause::State, "the population was discarded after an error");
    if (engine_->busy()) fail(Cause::State, "a population was used from inside one of its runs");
  }

  void check_size(std::size_t lanes) const {
    if (lanes <= engine_->limits().memory / sizeof(Run)) return;
    fail(Cause::Limit, lanes, " runs need more than ", engine_->limits().memory,
         " bytes: use fewer particles, or raise the limit `memory`");
  }

  /// An error ends every run before it is delivered.
  template <class Action>
  std::invoke_result_t<Action> or_discard(const Action& action) {
    check_usable();
    try {
      return action();
    } catch (...) {
      failed_ = true;
      runs_.clear();
      next_.clear();
      throw;
    }
  }

  void run_prefix() {
    engine_->configure({.traced = traced_, .stops_at = [](const Site&) { return true; }});
    engine_->proceed(*runs_[0], 0);
    const Key keys = next_keys();
    for (Lane lane = 1; lane < size(); ++lane) {
      runs_[lane] = engine_->fork(*runs_[0], keys.split(lane));
    }
  }

  bool advance_lanes(const Step& step, bool densities, std::span<const Lane> subset,
                     std::vector<Lane>& held) {
    Engine& engine = *engine_;
    const std::size_t count = subset.empty() ? size() : subset.size();
    const auto lane_at = [subset](std::size_t i) {
      return subset.empty() ? static_cast<Lane>(i) : subset[i];
    };
    bool any_waiting = false;
    Lane next_audit = 0;
    // Whole runs are the progress of an algorithm that counts nothing else.
    Progress& progress = engine.monitor().progress;
    const bool counted = step.to_end && progress.total == 0 && progress.done == 0;
    engine.take_terms();
    for (std::size_t i = 0; i < count; ++i) {
      const Lane lane = lane_at(i);
      Run& run = *runs_[lane];
      prefetch_ahead<Pass::Advance>(i, count, lane_at);
      if (!step.log_weight.empty() && step.log_weight[lane] == -kInfinity) [[unlikely]] {
        if (run.world.status != Status::Finished) engine.abandon(run);
        continue;
      }
      if (run.world.status >= Status::Finished) [[unlikely]] {
        if (run.world.status == Status::Ended) add(step.log_weight, lane, -kInfinity);
        continue;
      }
      add(step.log_weight, lane, engine.proceed(run, lane));
      if (densities) [[unlikely]] {
        const Terms terms = engine.take_terms();
        add(step.log_prior, lane, terms.log_prior);
        add(step.log_likelihood, lane, terms.log_likelihood);
        add(step.log_proposal, lane, terms.log_proposal);
      }
      any_waiting |= run.world.status == Status::AtBarrier;
      if (run.world.status == Status::Waiting) [[unlikely]] {
        held.push_back(lane);
      } else if (run.world.status == Status::Finished) [[unlikely]] {
        if (lane >= next_audit && engine.can_afford_audit()) {
          engine.audit(run);
          next_audit = lane + audit_spacing();
        }
        run.world.forget();
      }
      if (counted) progress = {.done = i + 1, .total = count};
      engine.monitor().poll(kStepWork);
    }
    return any_waiting;
  }

  /// At position `i` of a pass over `count` lanes. Selection scatters the runs in memory, and each
  /// one's stack lies three pointers away.
  template <Pass kPass, class LaneAt>
  void prefetch_ahead(std::size_t i, std::size_t count, const LaneAt& lane_at) const {
    if (count < kLanesInCache || i + 3 * kLead >= count) return;
    const auto* far = reinterpret_cast<const std::byte*>(runs_[lane_at(i + 3 * kLead)].get());
    for (std::size_t at = 0; at < (kPass == Pass::Advance ? 64 : sizeof(Run)); at += 64) {
      __builtin_prefetch(far + at);
    }
    const Run& nearer = *runs_[lane_at(i + 2 * kLead)];
    __builtin_prefetch(nearer.coroutine.get());
    if constexpr (kPass == Pass::Select) nearer.world.record.prefetch();
    if (const auto& next = runs_[lane_at(i + kLead)]->coroutine) next->prefetch();
  }

  /// Between two and eight lanes are replayed alone.
  Lane audit_spacing() const {
    const std::size_t audits = std::clamp<std::size_t>(size() / 32, 2, 8);
    return static_cast<Lane>((size() + audits - 1) / audits);
  }

  void audit_waiting() {
    for (Lane lane = 0; lane < size();) {
      const bool waiting = runs_[lane]->world.suspended();
      if (waiting) engine_->audit(*runs_[lane]);
      lane += waiting ? audit_spacing() : 1;
    }
  }

  std::shared_ptr<Engine> engine_;  // first, so that it outlives the runs
  std::vector<std::unique_ptr<Run>> runs_;
  Key key_;
  std::uint64_t generation_ = 0;
  std::size_t steps_ = 0;
  bool share_prefix_ = false;
  bool traced_ = false;
  bool failed_ = false;

  // Scratch for `select`.
  std::vector<Lane> heirs_;
  std::vector<Lane> childless_;
  std::vector<Lane> forks_;
  std::vector<std::unique_ptr<Run>> next_;
};

class WorldsModel final : public Model {
 public:
  explicit WorldsModel(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::string_view engine() const override { return "worlds"; }

  std::unique_ptr<Population> populate(const Launch& launch) const override {
    auto engine = std::make_shared<Engine>(program_, launch.watch, launch.limits, launch.monitor);
    if (launch.observations) engine->watch_observations();
    if (!launch.movable.is_none()) return movable_runs(std::move(engine), launch);
    auto runs = std::make_unique<Runs>(std::move(engine), launch.key);
    runs->launch(launch);
    return runs;
  }

  std::unique_ptr<Walker> walker(const WalkerOptions& options) const override {
    return std::make_unique<PathWalker>(
        std::make_shared<Engine>(program_, options.watch, options.limits, options.monitor),
        options);
  }

  std::unique_ptr<Density> density() const override {
    fail(Cause::Unsupported,
         "this method needs gradients, and a model on the worlds engine has none: it must be "
         "recorded as a graph");
  }

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace
}  // namespace worldfork::worlds

namespace worldfork {

std::shared_ptr<const Model> worlds_model(std::shared_ptr<const Program> program) {
  return std::make_shared<worlds::WorldsModel>(std::move(program));
}

}  // namespace worldfork

#include "trace/worlds/engine.hpp"

#include <algorithm>
#include <utility>

#include "worldfork/core/error.hpp"
#include "worldfork/trace/canon.hpp"

namespace worldfork::worlds {

Engine::Engine(std::shared_ptr<const Program> program, Selector watch, const Limits& limits,
               Monitor* monitor)
    : program_(std::move(program)),
      canon_(program_->canon()),
      budget_(canon_ != nullptr ? canon_->budget.get() : nullptr),
      watch_(std::move(watch)),
      limits_(limits),
      monitor_(monitor != nullptr ? *monitor : own_monitor_) {
  spawn_ = program_->open(*this, limits_);
  set_stops();
}

void Engine::configure(Mode mode) {
  mode_ = std::move(mode);
  const Policy* policy = mode_.policy;
  const bool plain = !sees_every_site() &&
                     (policy == nullptr || (policy->rules.empty() && policy->temperature == 1 &&
                                            policy->witnessed.is_none()));
  directs_scores_ = mode_.director != nullptr && mode_.director->takes_scores() && !mode_.traced &&
                    !mode_.stops_at;
  pinning_ = policy != nullptr && policy->pins != nullptr;
  pinned_ = false;
  traced_ = mode_.traced;
  salt_ = plain ? 0 : Key{}.bits(++policies_);
  set_stops();
}

void Engine::follow_pins() {
  pinned_ = mode_.policy->pins->lane.value_or(lane_) == lane_;
  set_stops();
}

void Engine::set_stops() {
  stop_ = pinned_ ? 0 : limits_.sites;
  first_pause_ = mode_.to_end ? kNever : 0;
  if (replaying()) {
    stop_ = script_[next_mark_]->before.events;
    const bool at_barrier = std::get<Mark::Fork>(goal_->event).status == Status::AtBarrier;
    first_pause_ = at_barrier ? goal_->before.events : kNever;
  }
  if (fault_ != nullptr || abandoning_ || in_effect_) stop_ = 0;
}

bool Engine::prepare(Run& run, const Rule* rule) {
  const Status status = std::exchange(run.world.status, Status::AtBarrier);
  if (status == Status::Waiting) return true;
  if (status == Status::Fresh) {
    run.coroutine = spawn_();
    coroutine_ = run.coroutine.get();
    native_ = typeid(*coroutine_) == typeid(NativeCoroutine);
    return true;
  }
  const std::shared_ptr<const Site> site = std::move(run.world.site);
  replaying() ? repeat_site(*site) : decide_site(*site, rule);
  return !std::exchange(must_suspend_, false);
}

void Engine::conclude(Run& run) {
  const std::exception_ptr error = std::exchange(fault_, nullptr);
  must_suspend_ = in_effect_ = false;
  if (error == nullptr && run.world.status != Status::Ended) {
    run.world.result = run.coroutine->take_result();
    run.world.status = Status::Finished;
  } else {
    abandon(run);
    run.world.forget();
  }
  run.coroutine = nullptr;
  run.wallet = {};
  run_ = nullptr;
  set_stops();
  if (error != nullptr) std::rethrow_exception(error);
}

void Engine::abandon(Run& run) noexcept {
  run.world.status = Status::Ended;
  if (run.coroutine == nullptr) {
    run.wallet = {};
    return;
  }
  const double log_weight = log_weight_;
  const std::uint64_t stop = std::exchange(stop_, 0);
  Run* const outer = run_;
  const bool outer_abandoning = std::exchange(abandoning_, true);
  enter(run);
  run.coroutine->abandon();
  run.wallet = {};
  abandoning_ = outer_abandoning;
  run_ = nullptr;
  if (outer != nullptr) enter(*outer);
  stop_ = stop;
  log_weight_ = log_weight;
}

World& Engine::world() const {
  if (run_ == nullptr) fail(Cause::State, "a slot or generator was used after its run had stopped");
  return run_->world;
}

void Engine::fault(std::exception_ptr error) {
  if (abandoning_) return;
  if (fault_ == nullptr) fault_ = std::move(error);
  must_suspend_ = true;
  stop_ = 0;
}

void Engine::settle() {
  if (std::exchange(must_suspend_, false) || abandoning_) coroutine_->suspend();
}

std::any Engine::effect(const std::function<std::any()>& action, const Location& location) {
  if (abandoning_ && auditing_) settle();  // the run that it stood for does the cleaning up
  if (abandoning_ || in_effect_) return action();

  const Mark::Effect* outcome = nullptr;
  guarded([&] {
    if (replaying()) outcome = &repeat_effect(location);
  });
  settle();
  if (outcome == nullptr) {
    Mark::Effect fresh{};
    in_effect_ = true;
    set_stops();
    try {
      fresh.result = action();
    } catch (...) {
      if (abandoning_) throw;
      fresh.error = std::current_exception();
    }
    in_effect_ = false;
    set_stops();
    fresh.words = world().words;
    world().mark(cursor_->tally, std::move(fresh));
    ++cursor_->tally.events;
    outcome = &std::get<Mark::Effect>(world().record.back().event);
  }
  if (outcome->error != nullptr) std::rethrow_exception(outcome->error);
  return outcome->result;
}

void Engine::wait_for_others() {
  world().status = Status::Waiting;
  in_effect_ = false;
  set_stops();
  coroutine_->suspend();
  in_effect_ = true;
  set_stops();
}

std::uint64_t Engine::random_word() {
  World& state = world();
  return state.cursor.key.bits(state.words++);
}

Store& Engine::writable_store() {
  if (in_effect_) {
    guarded([] {
      fail(Cause::Model,
           "an effect wrote to a slot, which a replay would not repeat: return the value from the "
           "effect and store it afterwards");
    });
    settle();
  }
  ++world().writes;
  return world().store;
}

std::size_t Engine::next_key(std::size_t next, std::size_t keys) {
  if (mode_.director == nullptr || replaying() || abandoning_ || in_effect_) return next;
  if (!mode_.director->reach_key(next, keys, world())) return next;
  coroutine_->suspend();
  return abandoning_ ? keys : mode_.director->key();
}

std::string Engine::last_zero_weight() const {
  return zero_weight_site_ ? describe(*zero_weight_site_) : "";
}

PopulationStats Engine::stats(bool of_forks) const {
  PopulationStats stats{
      .missing = most_missing_, .new_sites = new_events_, .replayed_sites = replayed_events_};
  if (nests_sampler_) stats.warnings.emplace_back(kWarning);
  if (of_forks && replayed_events_ > 10 * new_events_) {
    stats.warnings.push_back(text("forks replayed ", replayed_events_, " sites for ", new_events_,
                                  " new ones, so the time grows with the square of the model's "
                                  "length: ",
                                  obstacle_, obstacle_.empty() ? "" : "; ",
                                  program_->replay_advice()));
  }
  return stats;
}

}  // namespace worldfork::worlds

// Forks. A coroutine that cannot be copied is run again, from the top or from the last point that
// could, with the recorded values and keys, and checked against the record as it goes.
#include <algorithm>
#include <cmath>

#include "trace/worlds/engine.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::worlds {
namespace {

template <class... Pieces>
[[noreturn]] void mismatch(const Pieces&... pieces) {
  fail(
      Cause::Model, pieces...,
      ". The model depends on state outside its world, such as a global, a buffer that runs share, "
      "a raw pointer or a random generator of its own. Keep state in locals or slots, draw from "
      "rng(), and wrap outside calls in effect()");
}

std::string where(const Cursor& cursor) {
  const auto& place = *static_cast<const Place*>(cursor.last);
  return place.address.empty() ? "the start of the model" : describe(place.address, place.location);
}

/// The last `count` lines of a record, oldest first.
std::vector<const Mark*> tail(const SharedList<Mark>& record, std::size_t count) {
  std::vector<const Mark*> lines(count);
  record.find_last([&](const Mark& line) {
    if (count > 0) lines[--count] = &line;
    return count == 0;
  });
  return lines;
}

}  // namespace

// Vectorised sums may round differently from one call to the next.
bool alike(double a, double b) {
  return a == b || std::abs(a - b) <= 1e-10 * (1 + std::min(std::abs(a), std::abs(b))) ||
         (std::isnan(a) && std::isnan(b));
}

std::unique_ptr<Run> Engine::copy(const Run& parent, std::unique_ptr<Run> spare) {
  if (spare == nullptr) spare = Run::make(*this);
  spare->coroutine =
      parent.world.suspended() ? parent.coroutine->copy(std::move(spare->coroutine)) : nullptr;
  spare->world = parent.world;
  return spare;
}

void Engine::anchor(Run& run) {
  if (!run.world.suspended() || !run.coroutine->can_copy()) return;
  run.world.anchor = nullptr;
  std::unique_ptr<Run> kept = copy(run, nullptr);
  kept->coroutine->shelve();
  run.world.anchor = std::move(kept);
}

std::unique_ptr<Run> Engine::fork(const Run& parent, Key key, std::unique_ptr<Run> spare) {
  if (spare != nullptr) abandon(*spare);
  const World& from = parent.world;
  if (from.status == Status::Fresh) return create(key, &parent);
  if (!from.suspended()) return copy(parent, std::move(spare));

  std::unique_ptr<Run> child;
  if (parent.coroutine->can_copy()) {
    child = copy(parent, std::move(spare));
  } else {
    spare = nullptr;
    if (obstacle_.empty()) obstacle_ = parent.coroutine->obstacle();
    if (!limits().replay) {
      fail(Cause::Limit, "a fork would replay its run, which the limit `replay` refuses: ",
           obstacle_.empty() ? program_->replay_advice() : obstacle_);
    }
    child = rebuild(from);
  }
  if (budget_ != nullptr) child->wallet = parent.wallet.copy();
  child->coroutine->diverge(key);
  child->world.cursor.key = key;
  child->world.mark(from.cursor.tally, Mark::Fork{key, from.status});
  return child;
}

std::unique_ptr<Run> Engine::rewind(World& point, Key key) {
  const Tally& tally = point.cursor.tally;
  const bool anchored = point.anchor && point.anchor->world.status == Status::AtSite &&
                        point.anchor->world.cursor.tally.events == tally.events;
  std::unique_ptr<Run> run = rebuild(point);
  if (!anchored) {
    anchor(*run);
    point.anchor = run->world.anchor;
  }
  run->coroutine->diverge(key);
  run->world.cursor.key = key;
  run->world.mark(tally, Mark::Fork{key, Status::AtSite});
  return run;
}

std::unique_ptr<Run> Engine::rebuild(const World& from) {
  if (!replays_) {
    fail(Cause::Model, "a fork would have to run the model's steps again, because ", obstacle_,
         ". Keep such an object outside the state, or mark it as shared");
  }
  anchoring_ = true;
  std::unique_ptr<Run> child = from.anchor ? copy(*from.anchor, nullptr) : create(from.origin);
  replayed_events_ += from.cursor.tally.events - child->world.cursor.tally.events;
  try {
    replay(*child, from);
  } catch (const Error& error) {
    if (error.cause() != Cause::Model || obstacle_.empty()) throw;
    fail(Cause::Model, error.what(), ". Forks replay because ", obstacle_);
  }
  Store rebuilt = std::move(child->world.store);
  child->world = from;
  child->world.store = std::move(rebuilt);
  return child;
}

void Engine::audit(const Run& run) {
  if (!replays_) return;
  const World& original = run.world;
  ++audits_;
  audited_events_ += original.cursor.tally.events;

  const struct Auditing {
    bool& flag;
    ~Auditing() { flag = false; }
  } auditing{auditing_ = true};
  const std::unique_ptr<Run> replica = create(original.origin);
  try {
    replay(*replica, original);
    if (original.status == Status::Finished &&
        !program_->same_result(original.result, replica->world.result)) {
      mismatch("a replay of one run returned another value, after ", where(original.cursor));
    }
  } catch (const Error& error) {
    if (error.cause() != Cause::Model || !spawn_()->may_be_random()) throw;
  }
}

void Engine::replay(Run& replica, const World& original) {
  const struct Replaying {
    Engine& engine;
    ~Replaying() {
      engine.goal_ = nullptr;
      engine.set_stops();
    }
  } replaying{*this};
  World& state = replica.world;
  const Mark end{original.cursor.tally, Mark::Fork{original.cursor.key, original.status}};
  script_ = tail(original.record, original.record_size - state.record_size);
  script_.push_back(&end);
  next_mark_ = 0;
  for (std::size_t line = 0; line < script_.size(); ++line) {
    const auto* fork = std::get_if<Mark::Fork>(&script_[line]->event);
    if (fork == nullptr) continue;
    goal_ = script_[line];
    set_stops();
    if (state.status != fork->status || state.cursor.tally.events != goal_->before.events) {
      go(replica, nullptr);
    }
    if (state.status != fork->status || next_mark_ != line) {
      mismatch("a replay of one run stopped at another point, after ", where(state.cursor));
    }
    cursor_ = &state.cursor;
    verify(goal_->before);
    state.cursor.key = fork->key;
    if (goal_ != &end) replica.coroutine->diverge(fork->key);
    ++next_mark_;
  }
}

void Engine::verify(const Tally& recorded) const {
  const Tally& now = cursor_->tally;
  if (now.events != recorded.events || now.addresses != recorded.addresses) {
    mismatch("a replay of one run reached other sites, at or before ", where(*cursor_));
  }
  if (!alike(now.figures, recorded.figures)) {
    mismatch("a replay of one run gave another value or density, at or before ", where(*cursor_));
  }
}

void Engine::repeat_site(const Site& site) {
  const Mark& line = *script_[next_mark_];
  const auto* decided = std::get_if<Mark::Decided>(&line.event);
  if (decided == nullptr || line.before.events != cursor_->tally.events) {
    mismatch(describe(site), ": a replay of one run reached this, and the run itself did not");
  }
  if (decided->place->address != site.address) {
    mismatch(describe(site.address, site.location),
             ": a replay of one run reached this, where the ", "run itself reached ",
             decided->place->address);
  }
  verify(line.before);
  if (site.kind == SiteKind::Sample) {
    answer_ = decided->array ? *decided->array : Array(decided->scalar, site.law.dtype());
    if (answer_.shape() != site.shape) {
      mismatch(describe(site), ": a replay of one run has shape ", site.shape,
               ", where the run itself had ", answer_.shape());
    }
  }
  if (!std::isnan(decided->figure)) {
    const double figure = figure_of(site, site.kind == SiteKind::Sample ? answer_ : site.value);
    if (!alike(figure, decided->figure)) {
      mismatch(describe(site), ": a replay of one run gave ",
               site.kind == SiteKind::Deterministic ? "the sum " : "the log density ", figure,
               ", where the run itself had ", decided->figure);
    }
  }
  pass(*decided->place);
  ++next_mark_;
  set_stops();
  leave(site.barrier);
}

const Mark::Effect& Engine::repeat_effect(const Location& location) {
  const Mark& line = *script_[next_mark_];
  const auto* recorded = std::get_if<Mark::Effect>(&line.event);
  if (recorded == nullptr || line.before.events != cursor_->tally.events) {
    mismatch("a replay of one run reached an effect that the run itself did not, after ",
             where(*cursor_),
             location.file != nullptr ? text(", at ", location.file, ":", location.line) : "");
  }
  verify(line.before);
  run_->world.words = recorded->words;
  ++cursor_->tally.events;
  ++next_mark_;
  set_stops();
  return *recorded;
}

}  // namespace worldfork::worlds

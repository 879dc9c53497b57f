#pragma once

#include <any>
#include <functional>
#include <memory>
#include <string>

#include "worldfork/random/key.hpp"

namespace worldfork {

/// One execution of a model, which can stop and go on. It starts at the first `resume`. It is
/// destroyed only before that, after its end, or after `abandon`.
class Coroutine {
 public:
  virtual ~Coroutine() = default;

  /// Runs to the next `suspend` (true) or the end (false). Throws what the model throws, which is
  /// an end too.
  virtual bool resume() = 0;
  /// Called by the running model; returns at the next `resume`. Once the coroutine is abandoned it
  /// throws a signal that unwinds the model, and so does every later call, without stopping.
  virtual void suspend() = 0;
  /// Ends a suspended execution and runs its cleanup code. Does nothing to any other.
  virtual void abandon() noexcept = 0;
  /// Gives up what the model returned, right after it has. Never empty.
  virtual std::any take_result() = 0;

  /// A hint that it will soon be resumed.
  virtual void prefetch() const {}

  /// Whether `copy` is right where it is now suspended. If not, a fork replays the model.
  virtual bool can_copy() const { return false; }
  /// An independent coroutine at the same point. `spare` is null, or an abandoned coroutine of the
  /// same `Spawn` whose memory may be used again.
  virtual std::unique_ptr<Coroutine> copy(std::unique_ptr<Coroutine> /*spare*/) const {
    return nullptr;
  }
  /// Why `can_copy` has been false, as a clause; empty if there is nothing to add.
  virtual std::string obstacle() const { return ""; }
  /// Whether `other`, of the same `Spawn`, is suspended at the same point with equal variables.
  /// False is always allowed.
  virtual bool same_state(const Coroutine& /*other*/) const { return false; }
  /// It has become a fork, whose draws come from `key`. Generators that it holds get new streams.
  virtual void diverge(Key /*key*/) {}
  /// It is a copy that is kept only to be copied, and no world: `abandon` runs no cleanup code.
  virtual void shelve() {}
  /// Asked of a new coroutine after a replay has differed from its run. Whether randomness without
  /// a site, which copies allow, could be the cause, and not state outside the world.
  virtual bool may_be_random() const { return false; }
};

/// Makes coroutines that have not started. It outlives them, and serves one thread at a time.
using Spawn = std::function<std::unique_ptr<Coroutine>()>;

}  // namespace worldfork

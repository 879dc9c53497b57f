// One run of a model: its coroutine, its world, and the record from which it can be replayed.
#pragma once

#include <any>
#include <exception>
#include <memory>
#include <new>
#include <variant>

#include "trace/worlds/landmarks.hpp"
#include "worldfork/trace/trace.hpp"
#include "worldfork/world/budget.hpp"

namespace worldfork::worlds {

enum class Status : std::uint8_t {
  Fresh,      ///< Not started.
  AtBarrier,  ///< Suspended after a barrier was scored.
  AtSite,     ///< Suspended before a site was decided.
  Waiting,    ///< Inside an effect, while the others take a turn. It cannot be forked.
  Finished,
  Ended,  ///< At zero weight, abandoned or failed.
};

/// A line of a run's record. Sites that took the shortcut have none.
struct Mark {
  /// The run was forked where it stood, and went on with `key`.
  struct Fork {
    Key key;
    Status status;
  };
  struct Decided {
    Place* place;
    double figure;  ///< The log density, or a deterministic site's sum; NaN if it was not scored.
    double scalar;  ///< A sample's value, unless it is an array.
    std::unique_ptr<const Array> array;
  };
  struct Effect {
    std::any result;
    std::exception_ptr error;
    std::uint64_t words;  ///< Read from the run's own stream by its end.
  };

  Tally before;
  std::variant<Fork, Decided, Effect> event;
};

struct Run;

/// All of a run but its coroutine. A copy costs O(1), apart from the result.
struct World {
  [[no_unique_address]] Cursor cursor;  ///< With the status, it fills the run's first cache line.
  Status status = Status::Fresh;
  Key origin;               ///< The key it started with.
  std::uint64_t words = 0;  ///< Read from its own stream.
  std::size_t missing = 0;
  std::size_t writes = 0;  ///< To its slots.
  Reached reached;
  Store store;
  SharedList<Mark> record;
  std::size_t record_size = 0;
  std::shared_ptr<const Run> anchor;  ///< An earlier point that can be copied, to replay from.
  std::shared_ptr<const Site> site;   ///< While `AtSite`.
  Trace trace;                        ///< If the engine keeps them.
  std::any result;

  bool suspended() const { return status == Status::AtBarrier || status == Status::AtSite; }
  template <class Event>
  void mark(const Tally& before, Event event) {
    record.emplace_back(before, std::move(event));
    ++record_size;
  }
  /// Drops what only a run that goes on would need.
  void forget() {
    reached = {};
    store = {};
    record = {};
    anchor = nullptr;
    site = nullptr;
  }
};

class Engine;

struct Run {
  /// In the memory of `owner`.
  static std::unique_ptr<Run> make(Engine& owner);
  static void operator delete(Run* self, std::destroying_delete_t tag);
  /// Abandons it.
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  std::unique_ptr<Coroutine> coroutine;
  World world;
  Engine& engine;
  Wallet wallet;  ///< Outside the world, since a copy kept for replays holds no part of a budget.

 private:
  explicit Run(Engine& owner);
};

}  // namespace worldfork::worlds

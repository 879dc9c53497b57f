// Savepoints and their handlers: the primitive with which a user writes an algorithm.
#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "worldfork/core/monitor.hpp"
#include "worldfork/trace/program.hpp"
#include "worldfork/trace/trace.hpp"

namespace worldfork {

class Savepoint;
class Session;

/// What a run does at each site.
struct Handlers {
  struct Row {
    Selector where;
    std::function<void(Savepoint)> handler;
  };
  /// The first row that selects a site gets its savepoint.
  std::vector<Row> rows;
  /// Decides, with no stop, every other site, and those that are resumed without a value.
  Policy policy;

  Handlers& on(Selector where, std::function<void(Savepoint)> handler) {
    rows.push_back({std::move(where), std::move(handler)});
    return *this;
  }
};

/// The rest of a run, from a site that is not yet decided. `resume`, `copy` and `abandon` consume
/// it; any later use, or a use after its session has closed, is a `State` error. Copies of this
/// object name the same savepoint.
class Savepoint {
 public:
  /// False once it is consumed.
  bool pending() const;
  const Site& site() const;
  /// The sites before this one.
  const Trace& trace() const;
  const Store& store() const;
  /// Target over proposal density of the sites before this one, unless it has been set.
  double log_weight() const;
  void set_log_weight(double log_weight);

  /// Lets the policy decide the site. The run goes on in `Session::run`, after the handler returns.
  void resume();
  /// Constrains a sample to `value`, whose log density is added to the weight.
  void resume(const Array& value);
  /// The same point in a world of its own, with a random stream of its own. This one stays pending.
  Savepoint fork(std::optional<Handlers> handlers = {}, std::optional<std::uint64_t> seed = {});
  /// Turns it into `count` savepoints in separate worlds.
  std::vector<Savepoint> copy(std::size_t count);
  /// Ends the run and runs its cleanup code.
  void abandon();

  struct State;

 private:
  friend class Session;
  explicit Savepoint(std::shared_ptr<State> state) : state_(std::move(state)) {}
  State& live() const;

  std::shared_ptr<State> state_;
};

/// A run that reached its end. One whose weight falls to zero is abandoned instead.
struct Completion {
  std::any value;
  Trace trace;
  double log_weight = 0;
};

/// The options of a `Session`.
struct SessionOptions {
  std::optional<std::uint64_t> seed;
  Limits limits;
  OnProgress on_progress;
};

/// Owns the worlds of one computation. It closes when destroyed, and when `run` fails.
class Session {
 public:
  explicit Session(std::shared_ptr<const Program> program, const SessionOptions& options = {});
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// Adds a run from the top of the model.
  void start(Handlers handlers = {});
  /// Goes on with every started or resumed run, depth first, calling handlers, until none is left.
  /// Savepoints that handlers keep stay pending. Returns the runs that ended meanwhile.
  std::vector<Completion> run();
  /// Abandons every run. It may be called again.
  void close() noexcept;

  /// Runs that have not ended.
  std::size_t live() const;
  std::vector<std::string> warnings() const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

/// One run under `handlers`, with all its forks. The session closes before this returns.
std::vector<Completion> handle(std::shared_ptr<const Program> program, Handlers handlers,
                               const SessionOptions& options = {});

}  // namespace worldfork

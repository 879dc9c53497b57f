// One run of a Python model on the worlds engine.
#pragma once

#include <array>
#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "bindings/fibers/fiber.hpp"
#include "bindings/frames/frames.hpp"
#include "bindings/runs/run.hpp"
#include "worldfork/trace/program.hpp"

namespace worldfork::worlds {
class Engine;
struct PlainSite;
}  // namespace worldfork::worlds

namespace worldfork::bindings {

/// The `worldfork.worlds._canon.Canon` from which runs that start now derive, or None.
nb::object current_canon();

/// What the runs of one inference share.
struct Inference {
  Inference(nb::object model, nb::tuple args, Runtime& runtime, std::size_t fiber_limit);
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;
  /// With no later resume to throw `cleanup_error` from, Ctrl-C is sent again and any other error
  /// is printed.
  ~Inference();

  nb::object model;
  nb::tuple args;
  Runtime& runtime;
  worlds::Engine* engine;  ///< The runtime, if it is one.
  std::size_t fiber_limit;
  std::size_t fibers = 0;
  std::size_t long_run = 0;       ///< In sites; known once a run has many.
  bool piloted = false;           ///< Whether a long run has been checked for an end.
  std::array<bool, 2> vetted{};   ///< Whether an observed NaN of each sign has been.
  std::optional<FramePlan> plan;  ///< Empty if every fork is to replay.
  nb::object framed_args;
  nb::dict batches;          ///< The calls that waiting runs have gathered.
  std::string obstacle;      ///< The first reason why a run could not be copied.
  bool has_streams = false;  ///< Whether a run has been seen to hold a generator.
  /// The first error of a run that was being abandoned. The next resume throws it.
  std::exception_ptr cleanup_error;
  bool cleanup_error_thrown = false;
  nb::object canon = current_canon();
  /// Its systems and resources. While there are none, every result is plain already.
  nb::object opaque = canon.is_none() ? nb::object(nb::dict()) : nb::object(canon.attr("opaque"));
  /// Those of the run in which this inference is nested.
  nb::object outer_slots = Run::current() != nullptr ? Run::current()->slots() : nb::object();
};

/// It runs on a fiber. Between turns it is parked there, or it *waits* with no fiber, as frames
/// that will be entered again. A copy starts out waiting.
class Execution final : public Run {
 public:
  explicit Execution(Inference& inference);
  /// A copy of `parent`, which is between turns. It is faithful only if `parent` is resumable and
  /// `copier` refuses nothing.
  Execution(Execution& parent, Copier& copier);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution() override = default;

  Expr visit(Site site) override;
  nb::object effect(nb::handle action, const Location& location) override;
  std::size_t next_key(std::size_t next, std::size_t keys) override;
  void needs_world(std::string_view feature) override;
  void vet_gap(const Address& address, const Location& location, bool signed_nan) override;
  nb::object rng() override;
  nb::object raise_abandoned() override;

  /// `run`, if it is of this class and may `pass` its next site; otherwise null.
  static Execution* plain(Run& run, SiteKind kind);
  /// Visits a site by the engine's short way, and gives its value. Null if nothing has happened.
  const Expr* pass(nb::handle name, worlds::PlainSite site);

  /// From inside an effect: the inference's open batches, or None if the run cannot wait for one.
  nb::object open_batches() const;
  /// As `Engine::wait_for_others`. The run may have been stopped meanwhile.
  void wait_for_others();
  /// Whether a replay would account for random words that were read now.
  bool may_draw() const { return busy_with == nullptr || busy_with == kEffect; }

  /// Runs the model until it is suspended or ends.
  void take_turn();
  /// Called by the engine, from a site or an effect.
  void suspend();

  bool parked() const { return fiber_.has_value(); }
  bool waiting() const { return waiting_; }
  /// Whether every frame is resumable.
  bool resumable() const { return resumable_; }
  /// As `Coroutine::same_state`.
  bool same_state(const Execution& other) const;
  bool can_take_turn() const { return !fiber_ || fiber_->on_own_thread(); }
  void prefetch() const;
  Runtime& runtime() const { return inference_.runtime; }

  nb::object result;
  std::exception_ptr error;  ///< Set before its end, it says that the run cannot be ended.
  /// The random generators that a copy holds, until its first turn.
  std::optional<std::vector<Stream>> streams;
  std::vector<nb::object> long_lists;  ///< Those that a copy began with.

 private:
  static constexpr const char* kEffect = "wf.effect";
  static constexpr const char* kFormula = "a kernel or a distribution";

  void body() noexcept;
  void check_for_end();
  /// The context variables that the run has set, with their values; or null.
  nb::object changed_variables() const;
  /// Makes a call in which the engine may suspend the run, and call Python code of kind `callee`.
  template <class Call>
  std::invoke_result_t<Call> ask_engine(const char* callee, Location location, const Call& call);

  Inference& inference_;
  std::optional<Frames> frames_;
  nb::object generator_;  // it has no state, so forks share it
  nb::object variables_;  // of a copy, until its first turn
  nb::handle context_;    // of the fiber
  std::size_t sites_in_turn_ = 0;
  int abandons_ = 0;
  bool at_site_ = false;
  bool was_suspended_ = false;
  bool resumable_ = false;
  bool waiting_ = false;
  std::optional<Fiber> fiber_;
};

}  // namespace worldfork::bindings

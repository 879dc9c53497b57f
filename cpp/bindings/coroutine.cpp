#include "bindings/coroutine.hpp"

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "bindings/fiber.hpp"
#include "bindings/generator.hpp"
#include "bindings/run.hpp"
#include "bindings/snapshot.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

/// A model that catches `Abandoned` this often will never end, and is left where it is.
constexpr int kMostAbandons = 1000;

/// Unwinds the engine's frames between a site and `suspend`.
struct Unwind {};

/// What the runs of one inference share.
struct Inference {
  Inference(nb::object model, nb::tuple args, Runtime& runtime, std::size_t fiber_limit)
      : model(std::move(model)), args(std::move(args)), runtime(runtime), fiber_limit(fiber_limit) {
    nb::object python =
        nb::module_::import_("worldfork._frames").attr("plan")(this->model, this->args);
    if (python.is_none()) return;
    plan.emplace(std::move(python), runtime);
    framed_args = nb::make_tuple(0, this->model) + this->args;
  }
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;
  ~Inference() {
    if (cleanup_error && !cleanup_error_thrown) report_late();
  }

  /// With no later resume to throw from, Ctrl-C is sent again and any other error is printed.
  void report_late() const noexcept {
    const nb::error_scope pending;
    try {
      std::rethrow_exception(cleanup_error);
    } catch (nb::python_error& error) {
      if (error.matches(PyExc_KeyboardInterrupt)) return PyErr_SetInterrupt();
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    PyErr_WriteUnraisable(model.ptr());
  }

  nb::object model;
  nb::tuple args;
  Runtime& runtime;
  std::size_t fiber_limit;
  std::size_t fibers = 0;
  std::optional<FramePlan> plan;  ///< Empty if every fork is to replay.
  nb::object framed_args;
  std::string obstacle;      ///< The first reason why a run could not be copied.
  bool has_streams = false;  ///< Whether a run has been seen to hold a generator.
  /// The first error of a run that was being abandoned. The next resume throws it.
  std::exception_ptr cleanup_error;
  bool cleanup_error_thrown = false;
  /// Those of the run in which this inference is nested.
  nb::object outer_slots = Run::current() != nullptr ? Run::current()->slots() : nb::object();
};

/// Where `wf.rng()` gets its words. Those drawn on another thread, in a nested inference or after
/// the run are not the world's, and come from a stream apart.
struct Words {
  const Runtime* runtime;
  Rng apart;

  std::uint64_t next();
};

/// A run from its start to its end.
class Execution final : public Run {
 public:
  explicit Execution(Inference& inference) : inference_(inference), fiber_([this] { body(); }) {
    if (inference.outer_slots.is_valid()) slots()[nb::none()] = inference.outer_slots;
  }
  /// Goes on from `start`, a copy of another run.
  Execution(Inference& inference, std::unique_ptr<Snapshot> start)
      : inference_(inference), fiber_([this] { body(); }), start_(std::move(start)) {
    frames = &frames_.emplace(std::move(start_->frames));
    naming = std::move(start_->naming);
    slots_ = std::move(start_->slots);
    generator_ = std::move(start_->generator);
  }
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution() override = default;

  Expr visit(Site site) override {
    at_site_ = true;
    return ask_engine("a kernel or a distribution", site.location,
                      [&] { return inference_.runtime.visit(std::move(site)); });
  }

  nb::object effect(nb::handle action, const Location& location) override {
    at_site_ = false;
    const std::any result = ask_engine("wf.effect", location, [&] {
      return inference_.runtime.effect([action] { return std::any(action()); }, location);
    });
    return result.has_value() ? std::any_cast<nb::object>(result) : nb::object();
  }

  nb::object rng() override {
    if (!generator_.is_valid()) {
      Words words{&runtime(), Rng({runtime().random_word()})};
      generator_ = make_generator([words]() mutable { return words.next(); });
    }
    return generator_;
  }

  nb::object raise_abandoned() override {
    if (++abandons_ > kMostAbandons && fiber_.can_park()) {
      const Location at = caller_location();
      error = std::make_exception_ptr(Error(
          Cause::Model,
          text("the model catches the exception that stops a run, and comes back to ",
               file_and_line(at), " for ever: write `except Exception`, not a bare `except`")));
      fiber_.park();
    }
    return Run::raise_abandoned();
  }

  /// Runs the model until it parks or ends.
  void take_turn() {
    Run* const outer = exchange(this);
    fiber_.resume();
    exchange(outer);
  }

  /// Returns when the run is resumed. If it is stopped instead, a site returns and raises
  /// `Abandoned`, which costs much less than an exception here.
  void park() {
    if (!stopped()) {
      resumable_ = frames != nullptr && frames->prepare_to_park();
      if (frames != nullptr && !resumable_ && at_site_ && inference_.obstacle.empty()) {
        inference_.obstacle = nb::str(inference_.plan->python.attr("describe_stack")()).c_str();
      }
      context_ = PyThreadState_Get()->context;
      fiber_.park();
    }
    // NOLINTNEXTLINE(bugprone-std-exception-baseclass): no handler of errors may catch it
    if (stopped() && !at_site_) throw Unwind{};
  }

  Fiber& fiber() { return fiber_; }
  Runtime& runtime() const { return inference_.runtime; }
  /// Of a parked run: whether every frame is resumable, and what it holds.
  bool resumable() const { return resumable_; }
  RunParts parts() {
    return {*frames, naming, slots_, generator_, changed_variables(context_, *inference_.plan)};
  }

  nb::object result;
  std::exception_ptr error;  ///< Set before its end, it says that the run cannot be ended.

 private:
  void body() noexcept {
    try {
      if (start_) {
        std::exchange(start_, nullptr)->set_variables();
        result = call_until_stopped(inference_.plan->reenter, nb::make_tuple(0));
      } else if (inference_.plan) {
        frames = &frames_.emplace(*inference_.plan);
        result = call_until_stopped(inference_.plan->call, inference_.framed_args);
      } else {
        result = call_until_stopped(inference_.model, inference_.args);
      }
    } catch (...) {
      error = std::current_exception();
    }
  }

  /// Makes a call in which the engine may suspend the run, and call Python code of kind `callee`.
  template <class Call>
  std::invoke_result_t<Call> ask_engine(const char* callee, Location location, const Call& call) {
    if (!fiber_.can_park()) {
      fail(Cause::Model, "the site at ", file_and_line(location),
           " is inside a greenlet, where a run cannot ",
           "stop: call sites from the model's own stack");
    }
    busy_with = callee;
    try {
      auto answer = call();
      busy_with = nullptr;
      return answer;
    } catch (const Unwind&) {
      return {};
    }
  }

  Inference& inference_;
  Fiber fiber_;
  std::unique_ptr<Snapshot> start_;
  std::optional<Frames> frames_;
  nb::object generator_;
  nb::handle context_;
  int abandons_ = 0;
  bool at_site_ = false;
  bool resumable_ = false;
};

std::uint64_t Words::next() {
  const auto* run = dynamic_cast<const Execution*>(Run::current());
  return run != nullptr && &run->runtime() == runtime ? run->runtime().random_word() : apart();
}

class PythonCoroutine final : public Coroutine {
 public:
  explicit PythonCoroutine(std::shared_ptr<Inference> inference)
      : inference_(std::move(inference)) {}

  bool resume() override {
    try {
      if (inference_->cleanup_error && !std::exchange(inference_->cleanup_error_thrown, true)) {
        std::rethrow_exception(inference_->cleanup_error);
      }
      return run();
    } catch (...) {
      abandon();
      throw;
    }
  }

  void suspend() override { execution_->park(); }

  void abandon() noexcept override {
    const nb::error_scope pending;
    next_copy_ = nullptr;
    if (waiting_ && (shelved_ || !waiting_->frames.has_cleanup())) waiting_ = nullptr;
    if (!execution_ && !waiting_) return;
    std::exception_ptr error;
    try {
      if (waiting_) enter();
      execution_->stop();
      if (execution_->fiber().on_own_thread()) execution_->take_turn();
      error = execution_->error;
    } catch (...) {
      error = std::current_exception();
    }
    if (!inference_->cleanup_error) inference_->cleanup_error = error;
    waiting_ = nullptr;
    if (execution_) release();
  }

  std::any take_result() override { return std::move(result_); }

  void prefetch() const override {
    if (execution_) execution_->fiber().prefetch();
  }

  /// It takes a copy to know, so that copy is kept.
  bool can_copy() const override {
    if (!inference_->plan) return false;
    Copier copier(inference_->plan->rules);
    next_copy_ = snapshot(copier);
    if (copier.refusal.is_valid() || (execution_ && !execution_->resumable())) next_copy_ = nullptr;
    return next_copy_ != nullptr;
  }

  std::unique_ptr<Coroutine> copy(std::unique_ptr<Coroutine> /*spare*/) const override {
    if (!next_copy_ && !can_copy())
      fail(Cause::State, "a kept run can no longer be copied: ", obstacle());
    auto twin = std::make_unique<PythonCoroutine>(inference_);
    twin->waiting_ = std::move(next_copy_);
    return twin;
  }

  std::string obstacle() const override { return inference_->obstacle; }
  void shelve() override { shelved_ = true; }

  void diverge(Key key) override {
    if (waiting_) {
      reseed(waiting_->streams, key);
    } else if (execution_ && inference_->has_streams) {  // a replay: a copy finds its generators
      Copier copier(inference_->plan->rules);
      snapshot(copier);
      reseed(copier.original_streams, key);
    }
  }

  bool may_be_random() const override {
    return inference_->plan && nb::cast<bool>(inference_->plan->python.attr("outside_unchanged")());
  }

 private:
  std::unique_ptr<Snapshot> snapshot(Copier& copier) const {
    auto copy = std::make_unique<Snapshot>(waiting_ ? waiting_->parts() : execution_->parts(),
                                           copier, *inference_->plan, inference_->obstacle);
    inference_->has_streams |= !copy->streams.empty();
    return copy;
  }

  bool run() {
    next_copy_ = nullptr;
    if (!execution_) start();
    if (!execution_->fiber().on_own_thread()) {
      fail(Cause::State, "a Python model can go on only on the thread where it started");
    }
    const std::size_t strays = Run::stray_sites();
    execution_->take_turn();
    const std::exception_ptr error = execution_->error;
    if (error || !execution_->fiber().parked()) {
      result_ = std::move(execution_->result);
      release();
    }
    if (error) std::rethrow_exception(error);
    Run::refuse_stray_sites_since(strays);
    return execution_ != nullptr;
  }

  void start() {
    if (inference_->fibers >= inference_->fiber_limit) {
      fail(Cause::Limit, "more than ", inference_->fiber_limit,
           " runs of a Python model are under ",
           "way at once: use fewer particles, or raise the limit `fibers`");
    }
    enter();
  }

  void enter() {
    execution_ = waiting_ ? std::make_unique<Execution>(*inference_, std::move(waiting_))
                          : std::make_unique<Execution>(*inference_);
    ++inference_->fibers;
  }

  void release() {
    --inference_->fibers;
    // Python frames that cannot be unwound point into their stack for as long as the process lives.
    if (execution_->fiber().parked()) std::ignore = execution_.release();
    execution_.reset();
  }

  std::shared_ptr<Inference> inference_;
  std::unique_ptr<Execution> execution_;
  std::unique_ptr<Snapshot> waiting_;  // a copy, until it is first resumed
  mutable std::unique_ptr<Snapshot> next_copy_;
  bool shelved_ = false;
  nb::object result_;
};

}  // namespace

Spawn spawn_python(nb::object model, nb::tuple args, Runtime& runtime, const Limits& limits) {
  return [inference = std::make_shared<Inference>(std::move(model), std::move(args), runtime,
                                                  limits.fibers)] {
    return std::make_unique<PythonCoroutine>(inference);
  };
}

}  // namespace worldfork::bindings

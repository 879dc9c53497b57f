#include "bindings/coroutine.hpp"

#include <memory>
#include <tuple>
#include <utility>

#include "bindings/fiber.hpp"
#include "bindings/generator.hpp"
#include "bindings/run.hpp"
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
      : model(std::move(model)),
        args(std::move(args)),
        runtime(runtime),
        fiber_limit(fiber_limit) {}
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
  /// The first error of a run that was being abandoned. The next resume throws it.
  std::exception_ptr cleanup_error;
  bool cleanup_error_thrown = false;
  /// Those of the run in which this inference is nested.
  nb::object outer_slots = Run::current() != nullptr ? Run::current()->slots() : nb::object();
};

/// Where `wf.rng()` gets its words. Those drawn on another thread, in a nested inference or after
/// the run are not the world's, and come from a stream apart.
struct Words {
  const Run* run;
  Runtime* runtime;
  Rng apart;

  std::uint64_t next() {
    return run != nullptr && run == Run::current() ? runtime->random_word() : apart();
  }
};

/// A run from its start to its end.
class Execution final : public Run {
 public:
  explicit Execution(Inference& inference) : inference_(inference), fiber_([this] { body(); }) {
    if (inference.outer_slots.is_valid()) slots()[nb::none()] = inference.outer_slots;
  }
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution() override {
    if (words_) words_->run = nullptr;
  }

  Expr visit(Site site) override {
    return ask_engine("a kernel or a distribution", site.location,
                      [&] { return inference_.runtime.visit(std::move(site)); });
  }

  nb::object effect(nb::handle action, const Location& location) override {
    const std::any result = ask_engine("wf.effect", location, [&] {
      return inference_.runtime.effect([action] { return std::any(action()); }, location);
    });
    return result.has_value() ? std::any_cast<nb::object>(result) : nb::object();
  }

  nb::object rng() override {
    if (!words_) {
      Runtime& runtime = inference_.runtime;
      words_ = std::make_shared<Words>(Words{this, &runtime, Rng({runtime.random_word()})});
      generator_ = make_generator([words = words_] { return words->next(); });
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

  Fiber& fiber() { return fiber_; }

  nb::object result;
  std::exception_ptr error;  ///< Set before its end, it says that the run cannot be ended.

 private:
  void body() noexcept {
    try {
      result = call_until_stopped(inference_.model, inference_.args);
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
  std::shared_ptr<Words> words_;
  nb::object generator_;
  int abandons_ = 0;
};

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

  void suspend() override {
    if (!execution_->stopped()) execution_->fiber().park();
    // NOLINTNEXTLINE(bugprone-std-exception-baseclass): no handler of errors may catch it
    if (execution_->stopped()) throw Unwind{};
  }

  void abandon() noexcept override {
    if (!execution_) return;
    const nb::error_scope pending;
    std::exception_ptr error;
    try {
      execution_->stop();
      if (execution_->fiber().on_own_thread()) execution_->take_turn();
      error = execution_->error;
    } catch (...) {
      error = std::current_exception();
    }
    if (!inference_->cleanup_error) inference_->cleanup_error = error;
    release();
  }

  std::any take_result() override { return std::move(result_); }

 private:
  bool run() {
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
    execution_ = std::make_unique<Execution>(*inference_);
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

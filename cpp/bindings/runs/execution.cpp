#include "bindings/runs/execution.hpp"

#include <any>
#include <utility>

#include "bindings/fibers/greenlets.hpp"
#include "bindings/frames/likeness.hpp"
#include "bindings/runs/endless.hpp"
#include "bindings/runs/generator.hpp"
#include "bindings/runs/tap.hpp"
#include "trace/worlds/engine.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

/// A model that catches `Abandoned` this often will never end, and is left where it is.
constexpr int kMostAbandons = 1000;

/// Unwinds the engine's frames between a site and `suspend`.
struct Unwind {};

/// More stacks than this do not stay in the processor's caches, and it is quicker for a run to give
/// up its own at each barrier.
constexpr std::size_t kFibersInCache = 128;

/// Where `wf.rng()` gets its words. Those drawn on another thread, in a nested inference or after
/// the run are not the world's, and come from a stream apart.
struct Words {
  const Runtime* runtime;
  Rng apart;

  std::uint64_t next() {
    const auto* run = dynamic_cast<const Execution*>(Run::current());
    return run != nullptr && &run->runtime() == runtime ? run->runtime().random_word() : apart();
  }
};

}  // namespace

nb::object current_canon() {
  return nb::module_::import_("worldfork.worlds._system").attr("current").attr("get")();
}

Inference::Inference(nb::object model, nb::tuple args, Runtime& runtime, std::size_t fiber_limit)
    : model(std::move(model)),
      args(std::move(args)),
      runtime(runtime),
      engine(dynamic_cast<worlds::Engine*>(&runtime)),
      fiber_limit(fiber_limit) {
  FiberTurn::watch_greenlets();
  nb::object python =
      nb::module_::import_("worldfork._frames").attr("plan")(this->model, this->args);
  if (python.is_none()) return;
  const bool runs_once = nb::cast<bool>(python.attr("runs_once"));
  if (engine != nullptr && runs_once) engine->forbid_replay();
  plan.emplace(std::move(python), runtime);
  plan->replays_fail = runs_once || engine == nullptr || !engine->limits().replay;
  framed_args = nb::make_tuple(0, this->model) + this->args;
}

Inference::~Inference() {
  if (!cleanup_error || cleanup_error_thrown) return;
  const nb::error_scope pending;
  try {
    std::rethrow_exception(cleanup_error);
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
      return;
    }
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  PyErr_WriteUnraisable(model.ptr());
}

Execution::Execution(Inference& inference) : inference_(inference) {
  if (inference.plan) frames = &frames_.emplace(*inference.plan);
  if (inference.outer_slots.is_valid()) slots()[nb::none()] = inference.outer_slots;
}

Execution::Execution(Execution& parent, Copier& copier)
    : inference_(parent.inference_),
      frames_(parent.frames->copy(copier, inference_.obstacle)),
      generator_(parent.generator_),
      resumable_(true),
      waiting_(true) {
  frames = &*frames_;
  naming = parent.naming;
  if (parent.slots_.is_valid()) {
    if (inference_.outer_slots.is_valid())
      copier.remember(inference_.outer_slots, inference_.outer_slots);
    slots_ = copier(parent.slots_);
  }
  const nb::object variables = parent.parked() ? parent.changed_variables() : parent.variables_;
  if (variables.is_valid()) variables_ = copier(variables);
  if (copier.refusal.is_valid() && inference_.obstacle.empty()) {
    const nb::object describe = inference_.plan->python.attr("describe_refusal");
    inference_.obstacle = nb::str(describe(copier.refusal, nb::none(), 0)).c_str();
  }
  streams = std::move(copier.copied_streams);
  long_lists = std::move(copier.long_lists);
  if (!streams->empty()) inference_.has_streams = inference_.plan->replays_fail = true;
}

nb::object Execution::changed_variables() const {
  // Contexts that nothing has changed compare at once. Others compare their values, which may fail.
  const int same = PyObject_RichCompareBool(context_.ptr(), inference_.plan->context.ptr(), Py_EQ);
  if (same == 1) return {};
  if (same < 0) PyErr_Clear();
  return inference_.plan->python.attr("changed_variables")(context_);
}

bool Execution::same_state(const Execution& other) const {
  if (!resumable_ || !other.resumable_) return false;
  const auto variables = [](const Execution& run) {
    return run.parked() ? run.changed_variables() : run.variables_;
  };
  Likeness alike;
  return frames_->same_state(*other.frames_, alike) && alike(slots_, other.slots_) &&
         alike(variables(*this), variables(other));
}

template <class Call>
std::invoke_result_t<Call> Execution::ask_engine(const char* callee, Location location,
                                                 const Call& call) {
  if (!fiber_->can_park()) {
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

void Execution::check_for_end() {
  if (inference_.long_run == 0) inference_.long_run = long_run(inference_.model, inference_.args);
  if (sites_in_turn_ < inference_.long_run) return;
  const worlds::Engine* engine = inference_.engine;
  if (std::exchange(inference_.piloted, true) || engine == nullptr || tap != nullptr) return;
  if (inference_.plan && nb::cast<bool>(inference_.plan->python.attr("runs_once"))) return;
  const std::size_t limit = engine->limits().sites;
  refuse_endless(inference_.model, inference_.args, limit, limit);
}

void Execution::vet_gap(const Address& address, const Location& location, bool signed_nan) {
  if (inference_.vetted.at(signed_nan ? 1 : 0)) return;
  nb::module_::import_("worldfork._checks.gaps")
      .attr("vet")(inference_.model, inference_.args, describe(address, location).c_str(),
                   signed_nan);
  inference_.vetted.at(signed_nan ? 1 : 0) = true;
}

Expr Execution::visit(Site site) {
  ++sites_in_turn_;
  if (sites_in_turn_ == kLongRun || sites_in_turn_ == inference_.long_run) check_for_end();
  at_site_ = true;
  return ask_engine(kFormula, site.location, [&] {
    worlds::Engine* engine = inference_.engine;
    if (engine == nullptr) return inference_.runtime.visit(std::move(site));
    engine->offer_in_place(site);
    engine->settle();
    return engine->answer();
  });
}

Execution* Execution::plain(Run& run, SiteKind kind) {
  if (run.frames == nullptr || run.tap != nullptr || run.naming.alteration) return nullptr;
  auto& self = static_cast<Execution&>(run);  // no other run has frames
  const worlds::Engine* engine = self.inference_.engine;
  const bool usual = self.sites_in_turn_ + 1 != kLongRun &&
                     self.sites_in_turn_ + 1 != self.inference_.long_run && self.fiber_->can_park();
  return usual && engine != nullptr && engine->takes_plain(kind) ? &self : nullptr;
}

const Expr* Execution::pass(nb::handle name, worlds::PlainSite site) {
  const std::optional<Naming::Preview> address = naming.preview(name);
  if (!address) return nullptr;
  site.fingerprint = address->fingerprint;
  worlds::Engine& engine = *inference_.engine;
  busy_with = kFormula;
  const bool passed = engine.offer(site);
  if (passed) {
    if (address->visits != nullptr) ++*address->visits;
    ++sites_in_turn_;
    at_site_ = true;
    engine.settle();
  }
  busy_with = nullptr;
  return passed ? &engine.answer() : nullptr;
}

nb::object Execution::effect(nb::handle action, const Location& location) {
  at_site_ = false;
  const std::any result = ask_engine(kEffect, location, [&] {
    return inference_.runtime.effect([action] { return std::any(action()); }, location);
  });
  return result.has_value() ? std::any_cast<nb::object>(result) : nb::object();
}

nb::object Execution::open_batches() const {
  const worlds::Engine* engine = inference_.engine;
  if (engine == nullptr || !engine->can_wait() || stopped()) return nb::none();
  return inference_.batches;
}

void Execution::wait_for_others() {
  ask_engine(kEffect, {}, [&] {
    inference_.engine->wait_for_others();
    return true;
  });
  busy_with = kEffect;
}

std::size_t Execution::next_key(std::size_t next, std::size_t keys) {
  at_site_ = was_suspended_ = false;
  naming.keyed = true;
  const std::size_t key = ask_engine("wf.independent", caller_location(),
                                     [&] { return runtime().next_key(next, keys); });
  if (was_suspended_) naming.occurrences = {};  // a key that runs again counts its places afresh
  return key;
}

// The engine cannot see a Python slot change, so from a region on any use counts as a write.
void Execution::needs_world(std::string_view feature) {
  if (naming.keyed && feature == "slot") runtime().writable_store();
}

nb::object Execution::rng() {
  if (tap != nullptr) tap->check_generator();
  if (!generator_.is_valid()) {
    Words words{&runtime(), Rng({runtime().random_word()})};
    generator_ = make_generator([words]() mutable { return words.next(); });
  }
  return generator_;
}

nb::object Execution::raise_abandoned() {
  if (!waiting_ && ++abandons_ > kMostAbandons && fiber_->can_park()) {
    const Location at = caller_location();
    error = std::make_exception_ptr(
        Error(Cause::Model,
              text("the model catches the exception that stops a run, and comes back to ",
                   file_and_line(at), " for ever: write `except Exception`, not a bare `except`")));
    fiber_->park();
  }
  return Run::raise_abandoned();
}

void Execution::take_turn() {
  if (!fiber_) {
    fiber_.emplace([this] { body(); });
    ++inference_.fibers;
  }
  Run* const outer = exchange(this);
  sites_in_turn_ = 0;
  if (frames != nullptr && inference_.engine != nullptr) {
    const worlds::Stops stops = inference_.engine->stops();
    frames->expect_stops(stops != worlds::Stops::Nowhere, stops == worlds::Stops::Anywhere);
  }
  fiber_->resume();
  exchange(outer);
  if (fiber_->parked()) return;
  fiber_.reset();
  --inference_.fibers;
}

void Execution::suspend() {
  was_suspended_ = true;
  if (!stopped()) {
    const bool may_fork =
        at_site_ && frames != nullptr && !(inference_.engine && inference_.engine->ending());
    resumable_ = may_fork && frames->prepare_to_park();
    if (may_fork && !resumable_ && inference_.obstacle.empty()) {
      inference_.obstacle = nb::str(inference_.plan->python.attr("describe_stack")()).c_str();
    }
    context_ = PyThreadState_Get()->context;
    waiting_ = resumable_ && inference_.fibers > kFibersInCache && frames->can_leave() &&
               !changed_variables().is_valid();
    if (waiting_) {
      frames->leave();
      stop();
    } else {
      fiber_->park();
    }
  }
  // A site returns, and raises `Abandoned` in Python, which costs much less than an exception here.
  // NOLINTNEXTLINE(bugprone-std-exception-baseclass): no handler of errors may catch it
  if (stopped() && !at_site_) throw Unwind{};
}

void Execution::prefetch() const {
  if (fiber_) fiber_->prefetch();
}

void Execution::body() noexcept {
  try {
    if (!inference_.plan) {
      result = call_until_stopped(inference_.model, inference_.args);
    } else if (!std::exchange(waiting_, false)) {
      result = call_until_stopped(inference_.plan->call, inference_.framed_args);
    } else {
      streams.reset();
      if (const nb::object variables = std::move(variables_); variables.is_valid()) {
        for (const nb::handle pair : variables)
          checked(PyContextVar_Set(pair[0].ptr(), pair[1].ptr()));
      }
      result = call_until_stopped(inference_.plan->reenter, nb::make_tuple(0));
    }
    if (result.is_valid() && PyDict_GET_SIZE(inference_.opaque.ptr()) > 0 && !is_atom(result)) {
      result = inference_.canon.attr("plain")(result);
    }
  } catch (...) {
    waiting_ = false;
    error = std::current_exception();
  }
}

}  // namespace worldfork::bindings

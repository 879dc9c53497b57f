#include "bindings/runs/program.hpp"

#include <nanobind/stl/shared_ptr.h>

#include <functional>
#include <utility>

#include "bindings/fibers/stack.hpp"
#include "bindings/runs/coroutine.hpp"
#include "bindings/runs/endless.hpp"
#include "bindings/runs/execution.hpp"
#include "worldfork/trace/canon.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork::bindings {
namespace {

class PythonProgram final : public Program {
 public:
  PythonProgram(nb::object model, nb::tuple args)
      : model_(std::move(model)), args_(std::move(args)) {}

  Spawn open(Runtime& runtime, const Limits& limits) const override {
    return spawn_python(model_, args_, runtime, limits);
  }

  bool same_result(const std::any& a, const std::any& b) const override {
    const nb::object alike = nb::module_::import_("worldfork._worlds").attr("alike");
    return nb::cast<bool>(alike(std::any_cast<nb::object>(a), std::any_cast<nb::object>(b)));
  }

  std::string replay_advice() const override {
    return "a Python model forks at no such cost where it reaches its barriers by plain calls and "
           "holds only what can be copied; a lower resample_threshold or fewer barriers "
           "(barrier=False) make forks rarer.";
  }

  std::shared_ptr<Canon> canon() const override {
    const nb::object canon = current_canon();
    return canon.is_none() ? nullptr : nb::cast<std::shared_ptr<Canon>>(canon.attr("native"));
  }

 private:
  nb::object model_;
  nb::tuple args_;
};

/// Owns a `worldfork._checks.guard.Guard`, and undoes any change that is left when the last run has
/// gone.
class Guard {
 public:
  Guard(nb::handle model, nb::handle args)
      : guard_(nb::module_::import_("worldfork._checks.guard").attr("Guard")(model, args)) {}
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() {
    const nb::error_scope pending;
    if (nb::steal(PyObject_CallMethod(guard_.ptr(), "restore", nullptr)).is_valid()) return;
    PyErr_WriteUnraisable(guard_.ptr());
  }

  void check() const { guard_.attr("check")(); }
  std::size_t long_run() const {
    return bindings::long_run(guard_.attr("model"), guard_.attr("args"));
  }

  /// The result of `call`. If that fails, a changed argument is reported as the likelier cause.
  template <class Call>
  auto explain(const Call& call) const {
    try {
      return call();
    } catch (const nb::python_error& error) {
      if (error.matches(PyExc_Exception)) check();
      throw;
    } catch (const std::exception&) {
      check();
      throw;
    }
  }

 private:
  nb::object guard_;
};

/// Checks the arguments after the first step, after any failure, and before results are read.
class GuardedPopulation final : public Population {
 public:
  GuardedPopulation(std::shared_ptr<const Guard> guard, std::unique_ptr<Population> runs,
                    std::function<void()> check_for_end = {})
      : guard_(std::move(guard)),
        check_for_end_(std::move(check_for_end)),
        runs_(std::move(runs)),
        allowance_(
            nb::module_::import_("worldfork._frames.collector").attr("Allowance")(runs_->size())) {}

  std::size_t size() const override { return runs_->size(); }
  PopulationStats stats() const override { return runs_->stats(); }

  bool advance(const Step& step) override {
    const bool stopped = guard_->explain([&] { return runs_->advance(step); });
    if (steps_++ == 0) guard_->check();
    if (stopped && check_for_end_ && steps_ >= kManyBarriers && steps_ * size() >= kLongRun) {
      if (due_ == 0) due_ = guard_->long_run();
      if (steps_ * size() >= due_) guard_->explain(std::exchange(check_for_end_, nullptr));
    }
    return stopped;
  }

  void select(std::span<const Lane> ancestors) override {
    guard_->explain([&] { runs_->select(ancestors); });
  }

  std::unique_ptr<Population> fork(Key key) override {
    return std::make_unique<GuardedPopulation>(guard_,
                                               guard_->explain([&] { return runs_->fork(key); }));
  }

  void revise(const Revision& revision) override {
    guard_->explain([&] { runs_->revise(revision); });
  }
  void paths(Sink& sink) override { runs_->paths(sink); }
  bool converged(std::span<const double> log_weights) override {
    return runs_->converged(log_weights);
  }

  Returns returns() override {
    Returns returns = guard_->explain([&] { return runs_->returns(); });
    guard_->check();
    return returns;
  }

  std::string last_zero_weight() override {
    guard_->check();
    return runs_->last_zero_weight();
  }

 private:
  static constexpr std::size_t kManyBarriers = 500;

  std::shared_ptr<const Guard> guard_;
  std::function<void()> check_for_end_;
  std::unique_ptr<Population> runs_;
  nb::object allowance_;
  std::size_t steps_ = 0;
  std::size_t due_ = 0;  // the work at which to check for an end
};

class PythonModel final : public Model {
 public:
  PythonModel(nb::object model, nb::tuple args, bool whole)
      : model_(std::move(model)),
        args_(std::move(args)),
        whole_(whole),
        engine_(worlds_model(python_program(model_, args_))) {}

  std::string_view engine() const override { return engine_->engine(); }
  std::unique_ptr<Density> density() const override { return engine_->density(); }

  /// Whoever moves it guards the arguments meanwhile.
  std::unique_ptr<Walker> walker(const WalkerOptions& options) const override {
    return engine_->walker(options);
  }

  std::unique_ptr<Population> populate(const Launch& launch) const override {
    const auto guard = std::make_shared<const Guard>(model_, args_);
    // Without resampling, the stretches between barriers may grow where the particles' do not.
    constexpr std::size_t kWidestGap = 100;
    const std::function<void()> check_for_end = [model = model_, args = args_,
                                                 limit = launch.limits.sites] {
      refuse_endless(model, args, limit, kWidestGap);
    };
    return std::make_unique<GuardedPopulation>(
        guard, guard->explain([&] { return engine_->populate(launch); }),
        whole_ ? check_for_end : nullptr);
  }

 private:
  nb::object model_;
  nb::tuple args_;
  bool whole_;
  std::shared_ptr<const Model> engine_;
};

}  // namespace

std::shared_ptr<const Program> python_program(nb::object model, nb::tuple args) {
  return std::make_shared<PythonProgram>(std::move(model), std::move(args));
}

std::shared_ptr<const Model> python_model(nb::object model, nb::tuple args, bool whole) {
  return std::make_shared<PythonModel>(std::move(model), std::move(args), whole);
}

void bind_program(nb::module_& m) {
  m.def("worlds_model", python_model, nb::arg("model"), nb::arg("args"), nb::arg("whole") = false);
  m.def("live_fibers", Stack::in_use);
}

}  // namespace worldfork::bindings

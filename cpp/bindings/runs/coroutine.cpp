#include "bindings/runs/coroutine.hpp"

#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "bindings/runs/execution.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::bindings {
namespace {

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

  void suspend() override { execution_->suspend(); }

  void abandon() noexcept override {
    const nb::error_scope pending;
    next_copy_ = nullptr;
    if (!execution_) return;
    std::exception_ptr error;
    try {
      if (execution_->parked() ||
          (execution_->waiting() && !shelved_ && execution_->frames->has_cleanup())) {
        execution_->stop();
        if (execution_->can_take_turn()) execution_->take_turn();
        error = execution_->error;
      }
    } catch (...) {
      error = std::current_exception();
    }
    if (!inference_->cleanup_error) inference_->cleanup_error = error;
    release();
  }

  std::any take_result() override { return std::move(result_); }

  void prefetch() const override {
    if (execution_) execution_->prefetch();
  }

  /// It takes a copy to know, so that copy is kept.
  bool can_copy() const override {
    if (!inference_->plan) return false;
    Copier copier(inference_->plan->rules);
    next_copy_ = std::make_unique<Execution>(*execution_, copier);
    if (copier.refusal.is_valid() || !execution_->resumable()) next_copy_ = nullptr;
    return next_copy_ != nullptr;
  }

  std::unique_ptr<Coroutine> copy(std::unique_ptr<Coroutine> /*spare*/) const override {
    if (!next_copy_ && !can_copy()) {
      fail(Cause::State, "a kept run can no longer be copied: ", obstacle());
    }
    auto twin = std::make_unique<PythonCoroutine>(inference_);
    twin->execution_ = std::move(next_copy_);
    return twin;
  }

  bool same_state(const Coroutine& other) const override {
    return execution_->same_state(*dynamic_cast<const PythonCoroutine&>(other).execution_);
  }

  std::string obstacle() const override { return inference_->obstacle; }
  void shelve() override { shelved_ = true; }

  void diverge(Key key) override {
    if (!execution_ || !inference_->has_streams) return;
    if (execution_->streams) {
      reseed(*execution_->streams, key);
    } else {  // it is a replay, and a copy finds its generators
      Copier copier(inference_->plan->rules);
      const Execution copy(*execution_, copier);
      reseed(copier.original_streams, key);
    }
  }

  bool may_be_random() const override {
    if (!inference_->plan) return false;
    inference_->plan->replays_fail = true;
    return nb::cast<bool>(inference_->plan->python.attr("outside_unchanged")());
  }

 private:
  bool run() {
    next_copy_ = nullptr;
    if (!execution_) execution_ = std::make_unique<Execution>(*inference_);
    if (!execution_->parked() && inference_->fibers >= inference_->fiber_limit) {
      fail(Cause::Limit, "more than ", inference_->fiber_limit,
           " runs of a Python model are under way at once: use fewer particles, or raise the limit "
           "`fibers`");
    }
    if (!execution_->can_take_turn()) {
      fail(Cause::State, "a Python model can go on only on the thread where it started");
    }
    const std::size_t strays = Run::stray_sites();
    execution_->take_turn();
    const std::exception_ptr error = execution_->error;
    if (error || !(execution_->parked() || execution_->waiting())) {
      result_ = std::move(execution_->result);
      release();
    }
    if (error) std::rethrow_exception(error);
    Run::refuse_stray_sites_since(strays);
    return execution_ != nullptr;
  }

  void release() {
    if (inference_->plan) inference_->plan->rules.spare_lists.swap(execution_->long_lists);
    // Python frames that cannot be unwound point into their stack for as long as the process lives.
    if (execution_->parked()) std::ignore = execution_.release();
    execution_.reset();
  }

  std::shared_ptr<Inference> inference_;
  std::unique_ptr<Execution> execution_;
  mutable std::unique_ptr<Execution> next_copy_;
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

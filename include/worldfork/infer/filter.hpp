// A particle filter that the caller drives, one input at a time. It is the loop of `smc` on a step
// model, and gives the same numbers for the same seed. It compiles without exceptions.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "worldfork/infer/resampling.hpp"
#include "worldfork/trace/step_states.hpp"

namespace worldfork {

/// The options of `filter`. Of the `limits`, only `memory` applies, and `sites`, to each step.
struct FilterOptions {
  std::size_t particles = 1000;
  std::optional<std::uint64_t> seed{};
  /// Resample when the effective sample size falls below this share of the particles.
  double resample_threshold = 0.5;
  Resampling resampling = Resampling::Systematic;
  /// Threads for steps and copies, which change no result. With none, the caller's does everything.
  Executor* executor = nullptr;
  /// For the states, and for what allocator-aware ones own. By default, the default resource.
  std::pmr::memory_resource* memory = nullptr;
  Limits limits{};
};

/// Whether a filter can take more inputs.
enum class FilterStatus : std::uint8_t {
  Ok,
  Collapsed,  ///< Every particle has zero weight.
  Failed,     ///< An error stopped the filter.
};

/// What one push did.
struct FilterStep {
  FilterStatus status = FilterStatus::Ok;
  double ess = 0;  ///< The effective sample size of the new weights.
  /// The estimate of log p(this input | those before): -inf when collapsed, NaN when failed.
  double log_evidence_increment = 0;
  bool resampled = false;  ///< Whether the particles were resampled before they were stepped.
};

/// What a `Filter` does whatever its types.
class FilterBase {
 public:
  FilterBase(FilterBase&&) noexcept;
  FilterBase& operator=(FilterBase&&) noexcept;

  /// One for each of `states()`. They sum to one, unless the filter has collapsed.
  std::span<const double> weights() const;
  double ess() const;
  /// Of every input so far.
  double log_evidence() const;
  /// Once it is not `Ok`, pushes do nothing until `reset`.
  FilterStatus status() const;
  /// Why it is not `Ok`, naming the site.
  std::string error() const;
  /// Starts again from `init`, with new random numbers. It allocates.
  void reset();

 protected:
  FilterBase(std::shared_ptr<const detail::Stepper> stepper, const FilterOptions& options);
  ~FilterBase();
  FilterStep push_input(const void* input);
  const void* first_state() const;

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

/// Weighted particles that follow a stream of inputs. Make one with `filter`.
template <class State, class Input>
class Filter : public FilterBase {
 public:
  template <InitFunction<State> Init, StepFunction<State, Input> Step>
  Filter(Init init, Step step, const FilterOptions& options = {})
      : FilterBase(std::make_shared<detail::StepperOf<State, Input, Init, Step, Nothing>>(
                       std::move(init), std::move(step), std::deque<Input>(), Nothing()),
                   options) {}

  /// Resamples if the weights are degenerate, and then steps every particle. It allocates nothing
  /// itself. An error makes the filter `Failed`, and is thrown if the functions may throw.
  FilterStep push(const Input& input) { return push_input(std::addressof(input)); }

  /// The particles, until the next push. A failed filter has none.
  std::span<const State> states() const {
    return {static_cast<const State*>(first_state()), weights().size()};
  }

  /// The weighted mean of `of(state)`, which may be a member pointer. NaN if no particle has
  /// weight.
  template <std::invocable<const State&> Projection = std::identity>
  double mean(const Projection& of = {}) const {
    double sum = status() == FilterStatus::Ok ? 0 : std::numeric_limits<double>::quiet_NaN();
    for (const State* state = states().data(); const double weight : weights()) {
      if (weight > 0) sum += weight * std::invoke(of, *state);
      ++state;
    }
    return sum;
  }

 private:
  struct Nothing {
    std::monostate operator()(const State& /*state*/) const { return {}; }
  };
};

/// A filter whose particles start as `init(c)` and take each input by `step(c, state, input)`,
/// where `c` is a `StepContext`. The executor and the memory resource must outlive it.
template <class State, class Input, InitFunction<State> Init, StepFunction<State, Input> Step>
Filter<State, Input> filter(Init init, Step step, const FilterOptions& options = {}) {
  return {std::move(init), std::move(step), options};
}

}  // namespace worldfork

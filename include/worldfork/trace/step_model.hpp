// A model given as a state and a function that steps it, on the steps engine. No frame lives
// between steps, so particles are stepped in place, and on any thread.
#pragma once

#include <ranges>
#include <string>

#include "worldfork/trace/step_states.hpp"

namespace worldfork {

/// A step model with its inputs, for any algorithm. Each step ends at a barrier.
class StepModel : public Model {
 public:
  /// Changes what a run returns.
  using Conversion = std::function<std::any(std::any)>;

  explicit StepModel(std::shared_ptr<const detail::Stepper> stepper, Conversion convert = {});

  std::string_view engine() const override { return "steps"; }
  std::unique_ptr<Population> populate(const Launch& launch) const override;
  bool concurrent() const override { return true; }
  std::unique_ptr<Density> density() const override;
  std::unique_ptr<Walker> walker(const WalkerOptions& options) const override;

  /// The same model on the worlds engine, which serves Markov moves and site kernels.
  std::shared_ptr<const Model> worlds() const;
  /// Runs it once from start to end, and gives what it returns.
  std::any run(Interpreter& interpreter) const;
  /// The same model, returning `convert` of what the stepper's runs return.
  StepModel converted(Conversion convert) const { return StepModel(stepper_, std::move(convert)); }
  /// How it will run, and what would make it faster.
  std::string explain() const;

 private:
  std::shared_ptr<const detail::Stepper> stepper_;
  Conversion convert_;
};

/// One whose runs return a `Result`.
template <class Result>
class StepModelOf final : public StepModel {
 public:
  using StepModel::StepModel;
};

/// The model `state = init(c)`, then `step(c, state, input)` for each of `inputs`, which it copies.
/// A run returns `result(state)`. The functions may be called on several threads at once.
template <class State, class Input, InitFunction<State> Init, StepFunction<State, Input> Step,
          std::ranges::input_range Inputs, std::invocable<const State&> Result = std::identity>
auto step_model(Init init, Step step, const Inputs& inputs, Result result = {}) {
  std::deque<Input> copies;
  for (const auto& input : inputs) copies.push_back(input);
  return StepModelOf<std::decay_t<std::invoke_result_t<const Result&, const State&>>>(
      std::make_shared<detail::StepperOf<State, Input, Init, Step, Result>>(
          std::move(init), std::move(step), std::move(copies), std::move(result)));
}

inline std::string explain(const StepModel& model) { return model.explain(); }

}  // namespace worldfork

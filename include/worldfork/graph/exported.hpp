// A C++ model in the form in which Python takes it. See nanobind.hpp.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "worldfork/graph/compile.hpp"
#include "worldfork/trace/step_model.hpp"

namespace worldfork {

/// The numbers and arrays that a run returned.
using Leaves = std::vector<Expr>;

/// A model with its data. Its runs return `Leaves`.
struct Exported {
  static constexpr const char* kCapsuleName = "worldfork.Exported";

  Compiled::Execution concrete;
  Compiled::Execution symbolic{};  ///< Empty if it cannot be recorded; `refusal` then says why.
  const char* refusal = "";
  // One of these two is null.
  std::shared_ptr<const Program> program{};
  std::shared_ptr<const StepModel> steps{};
};

template <FunctionModel F>
Exported exported(F function) {
  const auto held = std::make_shared<const F>(std::move(function));
  const auto keeping = [&held](Compiled::Execution run) -> Compiled::Execution {
    if (!run) return {};
    return [held, run = std::move(run)](Interpreter& interpreter) { return run(interpreter); };
  };
  const auto returning_leaves = program([held](Context& c) {
    if constexpr (std::is_void_v<decltype((*held)(c))>) {
      (*held)(c);
      return Leaves();
    } else {
      const auto result = (*held)(c);  // first, so that nothing is owned while the model runs
      Leaves leaves;
      detail::add_leaves(result, leaves);
      return leaves;
    }
  });
  return {.concrete = keeping(detail::execution<double>(*held)),
          .symbolic = keeping(detail::execution<Expr>(*held)),
          .refusal = "the C++ model takes a Context&; to be recorded it must take auto&",
          .program = returning_leaves};
}

/// A result that is no number, range or tuple, such as a simulator's whole state, stays in C++.
template <class Result>
Exported exported(const StepModelOf<Result>& steps) {
  const StepModel model = steps.converted([](const std::any& result) -> std::any {
    Leaves leaves;
    if constexpr (std::convertible_to<const Result&, Expr> || std::ranges::input_range<Result> ||
                  requires { std::tuple_size<Result>::value; }) {
      detail::add_leaves(std::any_cast<const Result&>(result), leaves);
    }
    return leaves;
  });
  return {.concrete = [model](Interpreter& run) { return std::any_cast<Leaves>(model.run(run)); },
          .refusal = "it is a C++ step model",
          .steps = std::make_shared<const StepModel>(model)};
}

}  // namespace worldfork

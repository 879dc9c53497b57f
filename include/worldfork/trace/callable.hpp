// A C++ function of a `Context`, as a program and as a model.
#pragma once

#include <algorithm>
#include <any>
#include <cmath>
#include <concepts>
#include <memory>
#include <ranges>
#include <tuple>
#include <variant>

#include "worldfork/savepoint/native.hpp"
#include "worldfork/trace/context.hpp"
#include "worldfork/trace/population.hpp"
#include "worldfork/trace/session.hpp"
#include "worldfork/trace/simulation.hpp"

namespace worldfork {

/// Every run calls the same object, so it must be callable when `const`.
template <class F>
concept FunctionModel = std::invocable<const F&, Context&>;

/// The type in which a model's return value is delivered: `std::monostate` for `void`.
template <FunctionModel F>
using ResultOf =
    std::conditional_t<std::is_void_v<std::invoke_result_t<const F&, Context&>>, std::monostate,
                       std::decay_t<std::invoke_result_t<const F&, Context&>>>;

namespace detail {

/// Compares numbers, and ranges and tuples of them. Anything else may hold addresses, and passes.
template <class T>
bool same_numbers(const T& a, const T& b) {
  if constexpr (std::floating_point<T>) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           std::abs(a - b) <= 1e-10 * (1 + std::min(std::abs(a), std::abs(b)));
  } else if constexpr (std::integral<T> || std::is_enum_v<T>) {
    return a == b;
  } else if constexpr (std::same_as<T, Expr>) {
    return same_numbers(a.array().elements(), b.array().elements());
  } else if constexpr (std::ranges::input_range<const T>) {
    return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
      return same_numbers<std::ranges::range_value_t<const T>>(x, y);
    });
  } else if constexpr (requires {
                         std::tuple_size<T>::value;
                         std::get<0>(a);
                       }) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return (same_numbers(std::get<I>(a), std::get<I>(b)) && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return true;
  }
}

template <FunctionModel F>
class Callable final : public Program {
  using Result = ResultOf<F>;
#ifndef __cpp_exceptions
  static_assert(!FunctionModel<F>,
                "a function model needs exceptions: without them no fork can see its destructors. "
                "Write it as a step model");
#endif
  static_assert(std::copy_constructible<Result>, "forks copy what a model returns");
  static_assert(!std::is_nothrow_invocable_v<const F&, Context&>,
                "a model must not be noexcept: abandoning a run unwinds it");

 public:
  explicit Callable(F model) : model_(std::move(model)) {}

  Spawn open(Runtime& runtime, const Limits& limits) const override {
    return native_coroutines({&call, static_cast<const void*>(&model_), &runtime}, limits);
  }
  bool same_result(const std::any& a, const std::any& b) const override {
    return same_numbers(std::any_cast<const Result&>(a), std::any_cast<const Result&>(b));
  }
  std::string replay_advice() const override {
    if (!stacks_can_be_copied()) return "this build cannot copy stacks";
    return "at a barrier, a local with a destructor is alive or a try block is open. Keep such "
           "state in c.slot(), or end its scope before the barrier";
  }

 private:
  static void call(const void* model, void* runtime, std::any& result) {
    Context context(*static_cast<Runtime*>(runtime));
    const F& function = *static_cast<const F*>(model);
    if constexpr (std::is_void_v<decltype(function(context))>) {
      function(context);
      result = std::monostate{};
    } else {
      result.emplace<Result>(function(context));
    }
  }

  F model_;
};

}  // namespace detail

/// Holds a copy of `model`.
template <FunctionModel F>
std::shared_ptr<const Program> program(F model) {
  return std::make_shared<detail::Callable<F>>(std::move(model));
}

/// `model` on the worlds engine. It returns objects of type `ResultOf<F>`.
template <FunctionModel F>
std::shared_ptr<const Model> worlds_model(F model) {
  return worlds_model(program(std::move(model)));
}

template <FunctionModel F>
std::vector<Completion> handle(F model, Handlers handlers, const SessionOptions& options = {}) {
  return handle(program(std::move(model)), std::move(handlers), options);
}

/// Runs `model` forward, once, and returns what it returns. Nothing is weighted.
template <FunctionModel F>
auto simulate(const F& model, std::optional<std::uint64_t> seed = {}) {
  Simulation simulation(Key::from_seed(seed));
  Context context(simulation);
  return model(context);
}

}  // namespace worldfork

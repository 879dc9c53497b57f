// A C++ model on the graph engine. The model is generic: it takes `auto& c`, and holds its latents
// in `auto` or in the context's `Real`.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <ranges>
#include <string>
#include <tuple>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/graph/graph.hpp"
#include "worldfork/trace/callable.hpp"

namespace worldfork {

/// What a generic model, one of `auto& c`, is given while it is recorded.
using RecordingContext = BasicContext<Expr>;

/// What a compiled model is to run on.
enum class Engine : std::uint8_t { Auto, Graph, Worlds };

/// The options of `compile`.
struct CompileOptions {
  /// `Auto` takes the worlds engine for a model that cannot be recorded; `Graph` throws instead.
  Engine engine = Engine::Auto;
  Limits limits;
};

/// A model on the engine that suits it, for any algorithm. A recording holds copies of the data.
class Compiled final : public Model {
 public:
  /// Runs the model under an interpreter, and gives the numbers and arrays that it returned.
  using Execution = std::function<std::vector<Expr>(Interpreter&)>;

  /// `symbolic` is empty for a model that is not generic.
  Compiled(const Execution& symbolic, const Execution& concrete,
           std::shared_ptr<const Model> worlds, const CompileOptions& options);

  std::string_view engine() const override { return model_->engine(); }
  std::unique_ptr<Population> populate(const Launch& launch) const override {
    return model_->populate(launch);
  }
  bool concurrent() const override { return model_->concurrent(); }
  bool self_contained() const override { return model_->self_contained(); }
  bool may_have_noise() const override { return model_->may_have_noise(); }
  std::unique_ptr<Density> density() const override;
  std::unique_ptr<Walker> walker(const WalkerOptions& options) const override;
  /// How it will run, why, and what would make it faster.
  std::string explain() const;

 private:
  std::shared_ptr<const Model> model_;
  std::shared_ptr<const Graph> graph_;  // null on the worlds engine
  std::string refusal_ = "it was compiled for this engine";
};

namespace detail {

/// Appends the leaves of a return value. A range of numbers or of like arrays is one leaf.
template <class T>
void add_leaves(const T& value, std::vector<Expr>& leaves) {
  if constexpr (std::convertible_to<const T&, Expr>) {
    leaves.emplace_back(value);
  } else if constexpr (std::ranges::input_range<const T>) {
    std::vector<Expr> rows;
    for (const auto& row : value) add_leaves(row, rows);
    const auto differs = [&](const Expr& row) { return row.shape() != rows.front().shape(); };
    if (!rows.empty() && std::ranges::none_of(rows, differs)) rows = {stack(rows)};
    leaves.insert(leaves.end(), rows.begin(), rows.end());
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply([&](const auto&... parts) { (add_leaves(parts, leaves), ...); }, value);
  } else {
    fail(Cause::Recording,
         "the model must return numbers and arrays, or ranges and tuples of them");
  }
}

template <class Scalar, class F>
Compiled::Execution execution(const F& model) {
  if constexpr (std::invocable<const F&, BasicContext<Scalar>&>) {
    return [&model](Interpreter& interpreter) {
      BasicContext<Scalar> context(interpreter);
      std::vector<Expr> leaves;
      if constexpr (std::is_void_v<decltype(model(context))>) {
        model(context);
      } else {
        add_leaves(model(context), leaves);
      }
      return leaves;
    };
  } else {
    return {};
  }
}

}  // namespace detail

template <FunctionModel F>
Compiled compile(const F& model, const CompileOptions& options = {}) {
  return {detail::execution<Expr>(model), detail::execution<double>(model),
          worlds_model(std::decay_t<F>(model)), options};
}

inline std::string explain(const Compiled& model) { return model.explain(); }

/// Of `compile(model)`. Given the function itself, an algorithm runs it on the worlds engine.
template <FunctionModel F>
std::string explain(const F& model) {
  return compile(model).explain();
}

}  // namespace worldfork

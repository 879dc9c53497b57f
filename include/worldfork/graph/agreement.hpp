#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "worldfork/graph/graph.hpp"

namespace worldfork {

/// How a run of a model on concrete values ended.
struct Ending {
  std::vector<Expr> returns;
  std::optional<std::string> error;  ///< What it threw, if anything.
};

/// Runs the model once under the interpreter.
using ConcreteRun = std::function<Ending(Interpreter&)>;

/// Runs the model a few times, at values chosen to be various, and compares the addresses, the
/// densities and the return value with the graph's. A difference is a `Recording` error.
void check_agreement(const Graph& graph, const ConcreteRun& run);

/// A run at plain values, for telling a model's own error from one that recording caused. Where the
/// run loses all weight or cannot go on, it throws a `Recording` error.
class PlainRun final : public Interpreter {
 public:
  explicit PlainRun(const Limits& limits) : sites_left_(limits.sites) {}
  Expr visit(Site site) override;

 private:
  Rng rng_{Key{}};
  std::size_t sites_left_;
};

}  // namespace worldfork

// Exact inference for finite models: a run forks at each latent, once for each value (Kiselyov and
// Shan 2009). The target is the model's joint density, and the evidence is its sum over all runs.
#pragma once

#include <memory>

#include "worldfork/graph/graph.hpp"
#include "worldfork/infer/posterior.hpp"
#include "worldfork/trace/callable.hpp"

namespace worldfork {

/// The options of `exact`.
struct ExactOptions {
  /// More runs than this, those that end at zero weight included, are a `Limit` error.
  std::size_t max_worlds = 1'000'000;
  /// The sites whose values the result holds.
  Selector keep = Selector::all();
  /// Constraints, interventions and a temperature.
  Policy policy{};
  Limits limits{};
  OnProgress progress{};
};

/// One draw for each possible run, weighted by its probability. A latent whose support is not
/// finite, and randomness without a site, are `Unsupported` errors.
Posterior exact(std::shared_ptr<const Program> program, const ExactOptions& options = {});
Posterior exact(std::shared_ptr<const Graph> graph, const ExactOptions& options = {});

template <FunctionModel F>
Posterior exact(F model, const ExactOptions& options = {}) {
  return exact(program(std::move(model)), options);
}

}  // namespace worldfork

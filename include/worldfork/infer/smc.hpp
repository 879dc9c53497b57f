// Sequential Monte Carlo with adaptive resampling (Gordon, Salmond and Smith 1993; for programs,
// Wood, van de Meent and Mansinghka 2014). The target is the model's joint density; each barrier
// ends a stage. The evidence estimate, the product of the mean weights between resamplings, is
// unbiased. Runs that finish early keep their place and weight, and are resampled with the rest.
#pragma once

#include <optional>

#include "worldfork/infer/mover.hpp"
#include "worldfork/infer/posterior.hpp"
#include "worldfork/infer/resampling.hpp"
#include "worldfork/trace/callable.hpp"

namespace worldfork {

/// The options of `smc`, and of the filters inside other methods.
struct SmcOptions {
  std::size_t particles = 1000;
  std::optional<std::uint64_t> seed{};
  /// Resample when the effective sample size falls below this share of the particles.
  double resample_threshold = 0.5;
  Resampling resampling = Resampling::Systematic;
  /// The sites whose values the result holds.
  Selector keep = Selector::all();
  /// The sites to summarise given the data so far.
  Selector filtered{};
  /// If not zero, the result is this many equally weighted runs, drawn by backward sampling.
  std::size_t smooth = 0;
  /// Moves each particle after each resampling. It must need no warm-up.
  Kernel rejuvenate{};
  /// Moves each particle at each barrier, before the decision to resample, and may change weights.
  Kernel smcp3{};
  /// The latents that those two may move.
  Selector anchors = Selector::all();
  /// If not zero, only those among them that were reached within this many last barriers.
  std::size_t lag = 0;
  /// Constraints, interventions, proposals and a kernel.
  Policy policy{};
  /// Run the code before the first site once, not once a particle. It must not be random.
  bool share_prefix = false;
  Limits limits{};
  OnProgress progress{};
  /// At most this many; by default, the processors available. It never changes the result.
  std::optional<std::size_t> threads{};
  /// The caller's threads, in place of those.
  Executor* executor = nullptr;
};

Posterior smc(const Model& model, const SmcOptions& options = {});

/// Importance sampling: SMC that never resamples. It refuses the resampling options.
Posterior importance(const Model& model, const SmcOptions& options = {});

template <FunctionModel F>
Posterior smc(F model, const SmcOptions& options = {}) {
  return smc(*worlds_model(std::move(model)), options);
}

template <FunctionModel F>
Posterior importance(F model, const SmcOptions& options = {}) {
  return importance(*worlds_model(std::move(model)), options);
}

}  // namespace worldfork

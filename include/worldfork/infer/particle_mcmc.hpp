// Markov chains whose every step runs a particle filter (Andrieu, Doucet and Holenstein 2010). The
// target is the model's posterior, exactly, at any number of particles. Each draw is one whole run.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <vector>

#include "worldfork/infer/smc.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork {

/// The options of the chains. Those of their filters, with the seed, are an `SmcOptions`.
struct ParticleChains {
  std::size_t draws = 1000;  ///< For each chain.
  std::size_t warmup = 1000;
  std::size_t chains = 4;
  /// At most; by default the processors available. It never changes the draws.
  std::optional<std::size_t> threads{};
  std::vector<ChainState> resume{};  ///< As in `HamiltonianOptions`, as is the next.
  std::size_t first_chain = 0;
  /// Whether an exception only asks to stop, so that the draws so far are the result.
  std::function<bool(const std::exception_ptr&)> is_interruption{};
};

/// What `pmmh` moves, and how.
struct PmmhOptions {
  /// The samples that the chain moves. The filters integrate over the others.
  Selector parameters{};
  /// The standard deviation of each unconstrained coordinate's step. Without it, the steps'
  /// covariance is learnt in warm-up.
  std::optional<double> step_size{};
  /// Starting values of parameters: none, one set for every chain, or one for each.
  std::vector<SiteValues> init{};
};

/// Particle marginal Metropolis-Hastings. A particle that meets an invalid parameter has zero
/// weight, and a filter with no weight left is a rejection.
Posterior pmmh(const Model& model, const PmmhOptions& options, const SmcOptions& filter = {},
               const ParticleChains& chains = {});

/// Particle independent Metropolis-Hastings: each proposal is a new filter over the whole model.
Posterior pimh(const Model& model, const SmcOptions& filter = {},
               const ParticleChains& chains = {});

template <FunctionModel F>
Posterior pmmh(F model, const PmmhOptions& options, const SmcOptions& filter = {},
               const ParticleChains& chains = {}) {
  return pmmh(*worlds_model(std::move(model)), options, filter, chains);
}

template <FunctionModel F>
Posterior pimh(F model, const SmcOptions& filter = {}, const ParticleChains& chains = {}) {
  return pimh(*worlds_model(std::move(model)), filter, chains);
}

}  // namespace worldfork

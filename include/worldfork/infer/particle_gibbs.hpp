// Markov chains whose every step is a conditional particle filter: one that is made to contain the
// chain's last run. The target is the model's posterior, exactly, at any number of particles. The
// filters resample multinomially at every barrier, so the resampling options are refused.
#pragma once

#include "worldfork/infer/particle_mcmc.hpp"

namespace worldfork {

/// Particle Gibbs (Andrieu, Doucet and Holenstein 2010). The `draw_stats` hold update_rate, the
/// share of the run's stages that the step changed.
Posterior particle_gibbs(const Model& model, const SmcOptions& filter = {},
                         const ParticleChains& chains = {});

/// Particle Gibbs with ancestor sampling (Lindsten, Jordan and Schön 2014). The `stats` also hold
/// lookahead, the mean number of stages that were scored to draw one ancestor.
Posterior pgas(const Model& model, const SmcOptions& filter = {},
               const ParticleChains& chains = {});

/// Gives `ipmcmc_node` of each task, in order. While it waits it should poll the monitor.
using RunNodes = std::function<std::vector<ChainState>(const std::vector<ChainState>&, Monitor&)>;

/// The nodes of `ipmcmc`.
struct IpmcmcOptions {
  std::size_t nodes = 8;                     ///< The filters in each step.
  std::optional<std::size_t> conditional{};  ///< How many hold a run; by default half.
  /// Runs the filters of each step elsewhere, such as in other processes, for the same draws.
  RunNodes run_nodes{};
};

/// Interacting particle MCMC (Rainforth et al. 2016). Each draw is one of the retained runs.
Posterior ipmcmc(const Model& model, const IpmcmcOptions& options = {},
                 const SmcOptions& filter = {}, const ParticleChains& chains = {});
/// One filter of a step, under that call's model and options. A task holds a key and the retained
/// run if there is one; the result holds a drawn run and the evidence, unless that is zero.
ChainState ipmcmc_node(const Model& model, const SmcOptions& filter, const ChainState& task);

template <FunctionModel F>
Posterior particle_gibbs(F model, const SmcOptions& filter = {},
                         const ParticleChains& chains = {}) {
  return particle_gibbs(*worlds_model(std::move(model)), filter, chains);
}

template <FunctionModel F>
Posterior pgas(F model, const SmcOptions& filter = {}, const ParticleChains& chains = {}) {
  return pgas(*worlds_model(std::move(model)), filter, chains);
}

template <FunctionModel F>
Posterior ipmcmc(F model, const IpmcmcOptions& options = {}, const SmcOptions& filter = {},
                 const ParticleChains& chains = {}) {
  return ipmcmc(*worlds_model(std::move(model)), options, filter, chains);
}

}  // namespace worldfork

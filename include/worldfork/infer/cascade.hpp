// The particle cascade (Paige, Wood, Doucet and Teh 2014). A particle that reaches a barrier
// decides its own offspring from the weights that came before it, and so never waits for the
// others. The evidence estimate is unbiased in any order of arrival. Particles travel in small
// waves, each a population, which take turns at random on one thread.
#pragma once

#include <optional>

#include "worldfork/infer/smc.hpp"

namespace worldfork {

/// What the particle cascade takes beside `SmcOptions`.
struct CascadeOptions {
  /// The most particles alive at once; by default four times those launched. Past it, one particle
  /// stands for several.
  std::optional<std::size_t> max_particles{};
};

/// Launches `filter.particles`. It refuses the options for resampling and filtering.
Posterior particle_cascade(const Model& model, const SmcOptions& filter = {},
                           const CascadeOptions& options = {});

template <FunctionModel F>
Posterior particle_cascade(F model, const SmcOptions& filter = {},
                           const CascadeOptions& options = {}) {
  return particle_cascade(*worlds_model(std::move(model)), filter, options);
}

}  // namespace worldfork

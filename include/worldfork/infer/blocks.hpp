#pragma once

#include <memory>

#include "worldfork/dist/block.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork {

/// The density of one block, as a site named "theta".
std::unique_ptr<Density> block_density(const Block& block);

/// That of one concrete sample site under its own law.
std::unique_ptr<Density> site_density(Site site);

/// `model.density()` where there is one. Otherwise, if every latent is a block, the product of the
/// blocks' densities: its `write_back` replays the model once for each θ, and fails if the rest of
/// the model's score changes with θ. It must not outlive the model.
std::unique_ptr<Density> differentiable_density(const Model& model, const Limits& limits = {});

}  // namespace worldfork

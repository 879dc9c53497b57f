#pragma once

#include "worldfork/infer/smc.hpp"

namespace worldfork::particle {

/// `smc`, whose draws are `options.smooth` runs from backward sampling.
Posterior smooth(const Model& model, const SmcOptions& options);

}  // namespace worldfork::particle

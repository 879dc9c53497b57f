#pragma once

#include <optional>

#include "graph/simplify.hpp"

namespace worldfork::lanes {

/// Replaces each sum of the squares of many rows that are linear in a few latents, as a Gaussian
/// regression has, by one over its sufficient statistics. It gives nothing if there is no such sum.
std::optional<Simplified> shorten_squares(const Simplified& source);

}  // namespace worldfork::lanes

// Results that were computed apart.
#pragma once

#include "worldfork/infer/draws.hpp"

namespace worldfork {

/// The lanes of each part in turn.
Ancestry join_trees(std::span<const Ancestry* const> parts);

/// The runs of each part in turn, which together weigh its share. With no shares, all runs are
/// equally weighted.
Draws join(std::span<const Draws* const> parts, std::span<const double> shares);

/// The warning, if any is due, that joined chains disagree about their latents.
std::vector<std::string> disagreement_of(const Draws& draws, std::size_t chains);

}  // namespace worldfork

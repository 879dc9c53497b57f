#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/moves/run.hpp"

namespace worldfork::moves {

/// As `Walker::groups`. They hold while the run's end stays where it is.
std::vector<std::unique_ptr<Group>> groups_of(Run& run, std::span<const LatentId> ids);
/// As `Walker::conditional`, and likewise.
std::unique_ptr<Conditional> conditional_of(Run& run, std::span<const LatentId> ids);

}  // namespace worldfork::moves

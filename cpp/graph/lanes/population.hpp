#pragma once

#include <memory>

#include "graph/lanes/plan.hpp"
#include "worldfork/trace/population.hpp"

namespace worldfork::lanes {

/// Runs of a graph, side by side in vector lanes.
std::unique_ptr<Population> populate(std::shared_ptr<Plans> plans, const Launch& launch);

}  // namespace worldfork::lanes

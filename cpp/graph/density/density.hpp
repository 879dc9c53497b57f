#pragma once

#include <memory>

#include "worldfork/graph/graph.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::joint {

/// The plain twin of `graph_density`: the same density, with none of passes.hpp applied.
std::unique_ptr<Density> plain_density(std::shared_ptr<const Graph> graph);

}  // namespace worldfork::joint

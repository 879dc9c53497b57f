#pragma once

#include <memory>

#include "worldfork/graph/graph.hpp"
#include "worldfork/trace/density.hpp"
#include "worldfork/trace/population.hpp"

namespace worldfork {

/// The graph engine. It keeps what it has compiled, so that later runs start at once.
std::shared_ptr<const Model> graph_model(std::shared_ptr<const Graph> graph);

/// The density of a graph's latents, which `graph_model` serves.
std::unique_ptr<Density> graph_density(std::shared_ptr<const Graph> graph);

}  // namespace worldfork

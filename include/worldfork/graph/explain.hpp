#pragma once

#include <string>

#include "worldfork/graph/graph.hpp"

namespace worldfork {

/// How a recorded model will run, and what would make it faster, in a few lines.
std::string explain_graph(const Graph& graph);
/// The same for a model that was not recorded, for this `reason`.
std::string explain_worlds(const std::string& reason);

class Model;

/// Whether the forks of a model that was not recorded copy or replay. It runs the model once.
std::string explain_forks(const Model& model);

}  // namespace worldfork

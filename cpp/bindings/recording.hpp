#pragma once

#include <memory>

#include "worldfork/graph/graph.hpp"

namespace worldfork::bindings {

/// `_core.Graph`.
struct SharedGraph {
  std::shared_ptr<const Graph> graph;
};

}  // namespace worldfork::bindings

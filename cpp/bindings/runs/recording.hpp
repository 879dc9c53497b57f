#pragma once

#include <memory>

#include "worldfork/graph/graph.hpp"

namespace worldfork::bindings {

/// `_core.Graph`.
struct SharedGraph {
  std::shared_ptr<const Graph> graph;
};

/// Tells the recording, if there is one, of a result in place of which Python may raise.
void note_partial(const Expr& result);

}  // namespace worldfork::bindings

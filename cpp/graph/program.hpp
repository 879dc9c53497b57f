#pragma once

#include <memory>

#include "worldfork/graph/graph.hpp"
#include "worldfork/trace/program.hpp"

namespace worldfork {

/// A graph evaluated site by site, so that its runs can stop and fork. Each result is a
/// `std::vector<Array>`: the graph's returns.
std::shared_ptr<const Program> graph_program(std::shared_ptr<const Graph> graph);

}  // namespace worldfork

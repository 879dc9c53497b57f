#pragma once

#include <cstddef>
#include <vector>

#include "worldfork/graph/graph.hpp"

namespace worldfork {

/// For each site, the samples on which its law, its mask or its value depends, as increasing
/// positions in `graph.sites`. Edges pass through deterministic sites, which are never parents.
std::vector<std::vector<std::size_t>> site_parents(const Graph& graph);

}  // namespace worldfork

// A graph's sites as formulas in the unconstrained vector θ.
#pragma once

#include <span>
#include <vector>

#include "graph/density/passes.hpp"
#include "worldfork/graph/graph.hpp"

namespace worldfork::joint {

/// Where each latent lies in θ. They come in the order of the sites.
struct Layout {
  struct Latent {
    const Site* site;
    std::size_t first;
    std::size_t size;
  };

  /// An `Unsupported` error names a latent that is not continuous.
  explicit Layout(const Graph& graph);

  std::vector<Latent> latents;
  std::size_t dimension = 0;
};

/// The log density of some sites at θ, as two outputs: the samples with the Jacobians, and the
/// rest. It is -inf where a parameter is invalid.
Formula log_joint(const Graph& graph, const Layout& layout, std::span<const Site> sites);
/// One output: these values of the graph, end to end.
Formula values_at(const Graph& graph, const Layout& layout, std::span<const Expr> values);

}  // namespace worldfork::joint

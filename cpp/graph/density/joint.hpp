// A graph's sites as formulas in the unconstrained vector θ.
#pragma once

#include <functional>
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
    /// If set, the latent is held fixed, and this makes its value from its share of θ.
    std::function<Expr(const Expr&)> given;
  };

  Layout() = default;
  /// An `Unsupported` error names a latent that is not continuous.
  explicit Layout(const Graph& graph);

  std::vector<Latent> latents;
  std::size_t dimension = 0;
  bool jacobians = true;  ///< Whether `log_joint` has them.
};

/// Sets of sites with one event each and laws of one form; any other site is a set by itself.
/// Sites that score nothing are in none.
std::vector<std::vector<const Site*>> find_alike(std::span<const Site> sites);
/// One site, on the copier's tape, that scores what all of such a set do.
Site merged(std::span<const Site* const> sites, flat::Copier& copy);

/// The log density of some sites at θ, as two outputs: the samples with the Jacobians, and the
/// rest. It is -inf where a parameter is invalid.
Formula log_joint(const Graph& graph, const Layout& layout, std::span<const Site> sites);
/// Whether it is an improper sample whose guide stands for it in the reference.
inline bool is_guided(const Site& site) { return site.proposal && !site.law.is_proper(); }
/// `log_joint` of every site, as `Density::split` divides it.
Formula split_joint(const Graph& graph, const Layout& layout);
/// The samples alone, on the copier's tape.
Graph prior_of(const Graph& graph, flat::Copier& copy);
/// One output: these values of the graph, end to end.
Formula values_at(const Graph& graph, const Layout& layout, std::span<const Expr> values);

}  // namespace worldfork::joint

// What is done at one θ, site by site and with no compiled code.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "graph/density/joint.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::joint {

/// As the methods of `Density`.
bool draw_reference(const Graph& graph, const Layout& layout, Key key, std::span<double> theta);
void assign(const Graph& graph, const Layout& layout, const SiteValues& values,
            std::span<double> theta);

std::string zero_density(const Graph& graph, const Layout& layout, std::span<const double> theta);

/// What `values` give to each latent of the layout.
std::vector<std::optional<Array>> named_values(const Layout& layout, const SiteValues& values);

/// Each site at θ, concrete and with its value.
std::vector<Site> sites_at(const Graph& graph, const Layout& layout, std::span<const double> theta);
/// What is wrong with a concrete site, if its term is not finite.
std::optional<std::string> find_fault(const Site& site);
/// `describe`, with a sample's value.
std::string describe_with_value(const Site& site);

}  // namespace worldfork::joint

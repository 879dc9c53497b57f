#pragma once

#include "infer/hamiltonian/driver.hpp"
#include "worldfork/infer/hamiltonian.hpp"

namespace worldfork::hamiltonian {

/// The sites and return values at each θ. With no `weights`, they are equal.
Posterior posterior_at(Density& density, std::span<const double> positions,
                       std::vector<double> weights, const Selector& keep, const Limits& limits);

/// The sites, statistics and warnings of the chains that have draws, cut to the shortest of them.
/// It takes the positions out of the records.
Posterior assemble(Density& density, std::deque<Record>& records,
                   const HamiltonianSettings& settings, const HamiltonianOptions& options);

}  // namespace worldfork::hamiltonian

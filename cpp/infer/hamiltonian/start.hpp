#pragma once

#include <vector>

#include "infer/hamiltonian/chain.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::hamiltonian {

struct Start {
  std::vector<double> position;
  double log_density = 0;
  std::vector<double> gradient;

  State state() const { return {position, log_density, gradient}; }
};

/// A random point with a finite log density and gradient, at which the `given` latents have their
/// values. If none is found, the error names a site and its values.
Start find_start(Density& density, const SiteValues& given, Key key, Monitor& monitor);
/// Where a saved chain stood.
Start saved_start(Density& density, const ChainState& state);

}  // namespace worldfork::hamiltonian

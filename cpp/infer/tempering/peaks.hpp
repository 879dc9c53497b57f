#pragma once

#include <vector>

#include "infer/tempering/cloud.hpp"
#include "infer/tempering/ellipsoid.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::tempering {

/// A Gaussian at a mode of a density.
struct Peak {
  Cloud draws;      ///< Their base is the whole log density.
  double log_mass;  ///< A lower bound.

  /// Its shape when the density is raised to the power `beta`.
  Ellipsoid at(double beta) const;
};

/// Climbs from those of `count` draws of the reference whose slope leads away from all of `known`.
/// The heaviest peak is first. There are none if the density has no gradient.
std::vector<Peak> find_peaks(Density& density, const Cloud& known, std::size_t count, Key key,
                             Monitor& monitor);

}  // namespace worldfork::tempering

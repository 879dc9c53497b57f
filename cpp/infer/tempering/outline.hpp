#pragma once

#include <span>
#include <vector>

#include "infer/tempering/cloud.hpp"
#include "infer/tempering/ellipsoid.hpp"

namespace worldfork::tempering {

/// A population's shape, as a mixture of Student t laws. The first covers it all. Any others cover
/// ever smaller sets of its likeliest particles, where the first is too thin: a funnel's neck, or a
/// narrow mode. Those are the places that grow as β rises.
class Outline {
 public:
  /// The unit sphere.
  explicit Outline(std::size_t dimension) : parts_{{Ellipsoid(dimension)}} {}
  /// Fits the rows from `first` on, which have these weights for the target at `beta`.
  void fit(const Cloud& cloud, std::size_t first, std::span<const double> weights, double beta);
  /// After `fit`: one more part. It has as large a share as any added before, or as all the rest.
  void add(Ellipsoid shape);

  /// Heavy tails reach the stragglers, but cost more acceptance in more dimensions.
  static double degrees_of_freedom(std::size_t dimension) {
    return 4 + 4 * static_cast<double>(dimension);
  }
  /// The part that a uniform number chooses.
  const Ellipsoid& pick(double uniform) const {
    const Part* part = parts_.data();
    while (part != &parts_.back() && (uniform -= part->share) > 0) ++part;
    return part->ellipsoid;
  }
  /// After `fit`: the normalised log q. `scratch` has room for two vectors.
  double log_density(const double* x, double* scratch) const;
  /// log q(a) - log q(b)
  double log_ratio(const double* a, const double* b, double* scratch) const;

 private:
  struct Part {
    Ellipsoid ellipsoid;
    double share = 1;
    double log_height = 0;
  };

  /// Makes the shares sum to one.
  void normalise();

  std::vector<Part> parts_;
  bool added_ = false;
};

}  // namespace worldfork::tempering

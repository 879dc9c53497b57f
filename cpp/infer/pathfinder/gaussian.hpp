// The Gaussian that L-BFGS gives at an iterate, in the product form of Brodlie, Gourlay and
// Greenstadt (1973), which draws and scores with no factorisation.
#pragma once

#include <array>
#include <deque>
#include <numeric>
#include <vector>

#include "infer/hamiltonian/start.hpp"
#include "infer/tiles.hpp"

namespace worldfork::pathfinder {

using Vector = std::vector<double>;
using Point = hamiltonian::Start;
using Row = std::array<double, kTile>;

inline double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// A step, and the fall of the gradient along it.
struct Pair {
  Vector s, y;
};

/// The gradient of the ELBO, in the coordinates that a Gaussian whitens.
struct Slope {
  Vector mean, log_scale;
};

/// Σ = C Cᵀ, where C = (I - sₘqₘᵀ) ⋯ (I - s₁q₁ᵀ) diag(scale).
class Gaussian {
 public:
  Gaussian() = default;
  Gaussian(const Point& at, const Vector& diagonal, const std::deque<Pair>& pairs);
  /// From the iterate to the mean.
  const Vector& step() const { return step_; }

  /// Turns a tile of standard normals into draws, and gives their log densities.
  Row draw(Vector& tile) const;
  /// Turns a tile of gradients in θ into gradients in the standard normals.
  void pull_back(Vector& tile) const;
  /// After a step along the natural gradient. As in natural parameters, the mean moves by the
  /// variance after its update.
  Gaussian moved(const Slope& slope, double rate) const;

  Row log_density(Vector tile) const;

 private:
  struct Factor {
    Vector s, q;
    double determinant;
  };

  void update(const Pair& pair);

  Row score(const Vector& white) const;

  const TileKernels* kernels_ = &tile_kernels();
  Vector mean_, step_, scale_, inverse_scale_;
  std::vector<Factor> factors_;
  double log_norm_ = 0;
};

}  // namespace worldfork::pathfinder

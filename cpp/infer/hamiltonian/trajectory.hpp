// One Hamiltonian trajectory, as plain data that a kernel advances by one gradient at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/dispatch.hpp"
#include "worldfork/infer/hamiltonian_settings.hpp"

namespace worldfork::hamiltonian {

/// Vectors are padded with zeros to a multiple of this. A gradient handed to a kernel may be read,
/// and a requested position written, this far past its end.
inline constexpr std::size_t kPadding = 8;

/// The map T = diag(scale) A from whitened coordinates to θ, so that the inverse mass is T Tᵀ.
/// A is the identity, the symmetric matrix `rows`, or I + Σₖ gainsₖ rowₖ rowₖᵀ.
struct MetricView {
  MetricKind kind;
  const double* scale;
  const double* rows;
  const double* gains;
  std::size_t row_count;
};

struct Point {
  double* position;
  double* gradient;
  double* force;  ///< Tᵀ gradient.
  double log_density;
  double energy;
};

struct Trajectory {
  /// Both ends, the draw, the subtree's candidate, the newest leaf and the next one.
  static constexpr int kPoints = 6;

  std::size_t dimension;
  std::size_t stride;  ///< Between vectors: the padded dimension.
  MetricView metric;

  Point points[kPoints];
  double* end_momentum[2];  ///< Backward, then forward.
  double* momentum_sum;     ///< Over the whole tree.
  double* half_momentum;    ///< Half a step before the pending point.
  double* scratch[2];
  double* first_momenta;  ///< By level: of the first leaf of each unmerged subtree.
  double* last_momenta;   ///< Likewise, of its last leaf.
  double* subtree_sums;

  // Set before `begin`, along with a standard normal `momentum_sum`.
  double step_size;
  int min_depth;  ///< No U-turn ends a tree before it has 2 to this power leaves.
  int max_depth;
  std::uint64_t fixed_steps;  ///< Zero builds a tree.
  std::uint64_t key;

  // The outcome.
  int draw;  ///< Index in `points` of the chain's state.
  int depth;
  std::uint64_t steps;
  double acceptance;
  bool diverged;
  bool exhausted;  ///< Stopped by `max_depth`.

  int pending;  ///< The point whose gradient is awaited.
  int candidate;
  int ends[2];
  int side;
  bool turned;
  std::uint64_t leaf;  ///< Within the subtree being built.
  std::uint64_t directions;
  double signed_step;
  double initial_energy;
  double reference_energy;  ///< Weights are exp(this - energy).
  double tree_weight;
  double subtree_weight;
  double* momentum;  ///< At the pending point, once its answer has come.
  double weight;     ///< Likewise.
};

struct TrajectoryKernels {
  /// Recomputes the force at the chain's state, after a change of state or metric.
  void (*refresh)(Trajectory&);
  /// Starts from the chain's state, and writes the first position whose gradient is needed.
  void (*begin)(Trajectory&, double* request);
  /// Takes the answers to `count` trajectories of one dimension, whose gradients are end to end.
  void (*arrive)(Trajectory* const*, std::size_t count, const double* log_densities,
                 const double* gradients);
  /// Then returns true at the trajectory's end; otherwise writes the next request.
  bool (*advance)(Trajectory&, double* request);
};

}  // namespace worldfork::hamiltonian

namespace worldfork {
WORLDFORK_DISPATCH(hamiltonian::TrajectoryKernels, trajectory_kernels)
}

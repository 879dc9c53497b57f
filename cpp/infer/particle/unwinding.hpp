#pragma once

#include "infer/particle/trajectory.hpp"

namespace worldfork::particle {

/// Gives a retained run a new history of moves, by a reversible kernel.
class Unwinder {
 public:
  /// The arguments must outlive it.
  Unwinder(const Model& model, const SmcOptions& options, Monitor& monitor);

  /// Divides the latents of a run into its first `most` stages.
  Trajectory divide(const SiteValues& latents, Key key, std::size_t most = ~std::size_t{0});
  /// A record whose latents and landings lead to `run`.
  Trajectory unwind(Trajectory run, Chance& chance);
  /// Takes one lane through the move that came before `stage`.
  void land(Population& lanes, Lane lane, const Stage& stage, Chance& chance) const;

 private:
  std::unique_ptr<Population> one_run(Key key, Selector movable);
  bool advance(Population& run, std::span<const std::pair<Address, Array>> latents, Sink* sink);

  const Model& model_;
  const SmcOptions& options_;
  Monitor& monitor_;
  Pins pins_;
  Policy policy_;
  Rejuvenator mover_;
};

}  // namespace worldfork::particle

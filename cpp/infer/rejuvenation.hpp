#pragma once

#include <functional>
#include <span>

#include "worldfork/infer/smc.hpp"

namespace worldfork {

/// Whether the options move particles at all.
inline bool has_moves(const SmcOptions& options) {
  return options.rejuvenate.bind || options.smcp3.bind;
}
/// The latents that they may move, for `Launch::movable`. Refuses options that do not fit together.
Selector movable_sites(const SmcOptions& options);

/// Applies one kernel to the lanes of a population.
class Rejuvenator {
 public:
  /// The kernel must outlive it.
  explicit Rejuvenator(const Kernel& kernel) : kernel_(kernel) {}

  /// One step in each lane that waits at a barrier. The same run and key give the same step.
  /// `log_weights` takes the terms of SMCP3 moves, which are refused if it is empty.
  void move(Population& lanes, const Policy& policy, const std::function<Key(Lane)>& key_of,
            Monitor& monitor, std::span<double> log_weights = {},
            std::span<const Lane> subset = {});
  /// Throws if the kernel names a site that is not among `latents`.
  void check_names(std::span<const Address> latents);
  const MoveCounts& counts() const { return counts_; }

 private:
  const Kernel& kernel_;
  Coverage coverage_;
  MoveCounts counts_;
};

}  // namespace worldfork

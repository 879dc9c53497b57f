// One chain of non-reversible parallel tempering.
#pragma once

#include <vector>

#include "infer/tempering/moves.hpp"

namespace worldfork::tempering {

/// What a small run of tempered SMC saw at one stage.
struct Landing {
  double beta;
  Outline outline;
  double step;
  Cloud sample;  ///< A few of its particles.
};

/// What the scans since the ladder last changed have shown, as sums over them.
struct Tally {
  explicit Tally(std::size_t pairs = 0)
      : rejection(pairs), swaps(pairs), acceptance(pairs), log_ratios(pairs, -kInfinity) {}
  std::size_t scans = 0, round_trips = 0;
  /// By pair, or by the rung above it. `log_ratios` holds log Σ exp(Δβ ℓ).
  std::vector<double> rejection, swaps, acceptance, log_ratios;

  double rejection_rate(std::size_t pair) const {
    return swaps[pair] > 0 ? rejection[pair] / swaps[pair] : 0;
  }
};

class Ladder {
 public:
  /// The landings rise to β = 1, and must outlive it, as must the monitor.
  Ladder(const Path& path, std::span<const Landing> landings, std::size_t rungs,
         const ParallelTemperingOptions& options, Key key, Monitor& monitor);

  /// Moves every rung and swaps every other pair. In warm-up it tunes itself too.
  void scan();

  bool is_warm() const { return scans_ >= warmup_; }
  std::vector<double> betas() const;
  const Tally& tally() const { return tally_; }
  /// The state at β = 1.
  std::span<const double> top() const { return std::span(cloud_.theta).last(cloud_.dimension); }
  double top_log_density() const { return cloud_.base.back() + cloud_.log_likelihood.back(); }

 private:
  enum class Heading : std::uint8_t { Unknown, Up, Down };

  /// Spaces the rungs evenly in a barrier that has these values, from zero, at these `betas`.
  void respace(std::span<const double> betas, std::span<const double> barrier);
  const Landing& landing_near(double beta) const;
  void redraw_bottom();
  void explore();
  void swap_pairs();

  std::span<const Landing> landings_;
  TemperedMoves kind_;
  std::size_t steps_, warmup_;
  Rng rng_;
  Moves moves_;
  Cloud cloud_, fresh_, held_;
  std::size_t fresh_left_ = 0;
  std::vector<Station> stations_;       // by rung
  std::vector<const Station*> places_;  // above the first
  std::vector<Heading> headings_;       // of the replica at each rung
  std::size_t scans_ = 0, round_end_;
  Tally tally_;
};

}  // namespace worldfork::tempering

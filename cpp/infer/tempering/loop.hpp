// Tempered SMC (Del Moral, Doucet and Jasra 2006), for particles of any kind.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "worldfork/infer/tempering.hpp"

namespace worldfork::tempering {

/// Equally weighted, unless `log_weights` says otherwise, for a target base × exp(β ℓ).
class Particles {
 public:
  virtual ~Particles() = default;
  /// Each one's ℓ, which is finite or -inf. Reweighting needs nothing else.
  virtual std::span<const double> log_likelihoods() const = 0;
  /// At the start, where β is zero.
  virtual std::vector<double> log_weights() const {
    return std::vector<double>(log_likelihoods().size());
  }
  /// The site at which one has zero weight.
  virtual std::string zero_weight() = 0;
  /// About how many have zero weight because the model is undefined there.
  virtual Pardons pardons() const = 0;

  /// Fits the moves to the target at `beta`, for which the particles have these weights.
  virtual void tune(double beta, std::span<const double> weights) = 0;
  /// As `Population::select`.
  virtual void select(std::span<const Lane> ancestors) = 0;
  /// Appends copies of the last `count`.
  virtual void extend(std::size_t count);
  /// One round of moves, invariant for that target, of the particles from `first` on.
  virtual MoveCounts move(std::size_t first) = 0;
  /// Besides ℓ, some numbers for each particle in turn, by which mixing is judged.
  virtual std::span<const double> features() const = 0;
};

/// The largest δ up to `most` at which the weights exp(δ ℓ) keep `share` of the conditional
/// effective sample size (Zhou, Johansen and Aston 2016). No step is small enough to save particles
/// whose ℓ is -inf, so the share is of the others. Some particle must have weight and a finite ℓ.
double next_step(std::span<const double> log_weights, std::span<const double> log_likelihoods,
                 double most, double share);

/// What a pass from β = 0 to 1 found.
struct Passage {
  double log_evidence = 0;
  double standard_error = 0;
  std::size_t ancestors = 0;
  std::vector<double> betas{0};
  std::vector<double> effective_sizes, acceptance, steps;  // by stage
  std::size_t stuck_stages = 0;
  Pardons pardons;

  /// Gives a result the evidence, statistics and warnings.
  void describe(Posterior& posterior) const;
};

/// Warns if there are any.
void report(const Pardons& pardons, Posterior& posterior);

/// Throws unless the options are valid.
void check(const TemperingOptions& options);

/// Takes the particles to β = 1, where they have equal weights. `after_stage` hears each β.
Passage temper(Particles& particles, const TemperingOptions& options, Key key, Monitor& monitor,
               const std::function<void(double beta)>& after_stage = {});

}  // namespace worldfork::tempering

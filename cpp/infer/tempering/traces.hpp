// Particles that are complete runs of any model.
#pragma once

#include <memory>

#include "infer/tempering/loop.hpp"

namespace worldfork::tempering {

/// Moves the finished lanes of a movable population at a temperature, and reads their terms.
class TraceMover {
 public:
  /// With `guided`, blocks are tempered from their samplers.
  TraceMover(Kernel kernel, bool guided, Monitor& monitor);

  /// Learns the kernel's step sizes and shapes on a copy of the lanes, which have these weights.
  void tune(Population& lanes, double beta, std::span<const double> weights, Key key);
  /// One step of the kernel, as tuned, in each lane of `subset`, or in all with weight if that is
  /// empty. `after` then hears each one's walker.
  MoveCounts move(Population& lanes, double beta, std::span<const Lane> subset, Key key,
                  const std::function<void(Lane, Walker&)>& after);
  /// Throws if the kernel names a site that no run has had.
  void check_names() const { coverage_.check(); }

 private:
  MoveCounts run(Population& lanes, double beta, std::span<const Lane> subset, Key key,
                 std::size_t warmup, const std::function<void(Lane, Walker&)>& after);

  Kernel kernel_;
  bool guided_;
  Monitor& monitor_;
  Tuning tuning_;
  bool tunes_ = true;  // until a warm-up has learnt nothing
  Coverage coverage_;
};

class Traces final : public Particles {
 public:
  /// Draws them from the prior, or from the sites' guides.
  Traces(const Model& model, const TemperingOptions& options, Key key, Monitor& monitor);
  /// Their sites and return values, as equally weighted draws.
  Posterior result();

  std::span<const double> log_likelihoods() const override { return log_likelihoods_; }
  std::vector<double> log_weights() const override { return log_weights_; }
  std::span<const double> features() const override { return log_priors_; }
  std::string zero_weight() override { return lanes_->last_zero_weight(); }
  void tune(double beta, std::span<const double> weights) override;
  void select(std::span<const Lane> ancestors) override;
  MoveCounts move(std::size_t first) override;

 private:
  Rng rng_;
  Limits limits_;
  Mentions mentions_;
  std::unique_ptr<Population> lanes_;
  std::optional<TraceMover> mover_;
  double beta_ = 0;
  std::vector<double> log_weights_, log_likelihoods_, log_priors_;
};

}  // namespace worldfork::tempering

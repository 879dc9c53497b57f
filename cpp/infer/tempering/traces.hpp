// Particles that are complete runs of any model.
#pragma once

#include <memory>
#include <unordered_set>

#include "infer/tempering/loop.hpp"

namespace worldfork::tempering {

/// Moves the finished lanes of a movable population at a temperature, and reads their terms.
class TraceMover {
 public:
  /// With `guided`, blocks are tempered from their samplers.
  TraceMover(Kernel kernel, bool guided, Monitor& monitor, Tuning tuning = {});

  /// Learns the kernel's step sizes and shapes on a copy of the lanes, which have these weights.
  void tune(Population& lanes, double beta, std::span<const double> weights, Key key);
  /// One step of the kernel, as tuned, in each lane of `subset`, or in all with weight if that is
  /// empty. `after` then hears each one's walker. `log_weights` takes the terms of SMCP3 moves,
  /// which are refused if it is empty.
  MoveCounts move(Population& lanes, double beta, std::span<const Lane> subset, Key key,
                  const std::function<void(Lane, Walker&)>& after,
                  std::span<double> log_weights = {});
  const Tuning& tuning() const { return tuning_; }
  /// Throws if the kernel names a site that no move has met, and that is not among `latents`.
  void check_names(const std::unordered_set<Address>& latents);

 private:
  MoveCounts run(Population& lanes, double beta, std::span<const Lane> subset, Key key,
                 std::size_t warmup, const std::function<void(Lane, Walker&)>& after,
                 std::span<double> log_weights);

  Kernel kernel_;
  bool guided_;
  Monitor& monitor_;
  Tuning tuning_;
  bool tunes_ = true;  // until a warm-up has learnt nothing
  Coverage coverage_;
};

class Traces final : public Particles {
 public:
  /// Draws them from the prior, or from the sites' guides. With `pardon`, a run that meets an
  /// invalid parameter or weight has zero weight.
  Traces(const Model& model, const TemperingOptions& options, Key key, Monitor& monitor,
         bool pardon = false);
  /// An independent copy, which moves only by the movers that it is given.
  Traces(Traces& source, Key key);

  /// Their sites. With no weights, they are equally weighted.
  Draws draws(std::vector<double> weights = {});
  /// The same, with their return values.
  Posterior result(std::vector<double> weights = {});

  Population& lanes() { return *lanes_; }
  /// As `TraceMover` takes it.
  bool guided() const { return guided_; }
  /// Every latent that a run has reached, here or in a copy.
  const std::unordered_set<Address>& latents() const { return *latents_; }
  /// As `TraceMover::move`, of the particles from `first` on.
  MoveCounts move_by(TraceMover& mover, double beta, std::size_t first,
                     std::span<double> log_weights = {});

  std::span<const double> log_likelihoods() const override { return log_likelihoods_; }
  std::vector<double> log_weights() const override { return log_weights_; }
  std::span<const double> features() const override { return log_priors_; }
  std::string zero_weight() override { return lanes_->last_zero_weight(); }
  Pardons pardons() const override { return pardons_; }
  void tune(double beta, std::span<const double> weights) override;
  void select(std::span<const Lane> ancestors) override;
  MoveCounts move(std::size_t first) override;

 private:
  Rng rng_;
  Limits limits_;
  Mentions mentions_;
  std::shared_ptr<std::unordered_set<Address>> latents_ =
      std::make_shared<std::unordered_set<Address>>();
  std::unique_ptr<Population> lanes_;
  bool guided_ = false;
  Pardons pardons_;
  std::optional<TraceMover> mover_;
  double beta_ = 0;
  std::vector<double> log_weights_, log_likelihoods_, log_priors_;
};

}  // namespace worldfork::tempering

// The population engine: particles that are vectors θ, on any `Path`.
#pragma once

#include <array>

#include "infer/tempering/bridge.hpp"
#include "infer/tempering/loop.hpp"
#include "infer/tempering/moves.hpp"
#include "infer/tempering/peaks.hpp"

namespace worldfork::tempering {

/// Throws unless a population of these options can be vectors of the density.
void check_vectors(const Density& density, const TemperingOptions& options);

class Vectors final : public Particles {
 public:
  /// `theta` holds draws from the path's base.
  Vectors(std::unique_ptr<Path> path, std::vector<double> theta, TemperedMoves kind, Key key,
          Monitor& monitor);
  /// Draws them from the density's reference, on the path from there.
  static std::unique_ptr<Vectors> start(Density& density, const TemperingOptions& options, Key key,
                                        Monitor& monitor);

  const Cloud& cloud() const { return cloud_; }
  Path& path() { return moves_.path(); }
  /// The multiple of the best Gaussian step that local moves have been tuned to.
  double step() const { return stations_[0].step; }
  /// At the end of the path: the log normaliser of its target, by a bridge from the outlines.
  Estimate log_normaliser(double guess);
  /// At the end of a path from the reference: looks among at least `count` draws from that for
  /// modes which the outlines miss, shares the particles out to them, and returns them.
  std::vector<Peak> recover_modes(double log_evidence, std::size_t count, Key key,
                                  Monitor& monitor);

  std::span<const double> log_likelihoods() const override { return cloud_.log_likelihood; }
  std::span<const double> features() const override { return cloud_.theta; }
  std::string zero_weight() override { return zero_weight_; }
  Pardons pardons() const override { return pardons_; }
  void tune(double beta, std::span<const double> weights) override;
  void select(std::span<const Lane> ancestors) override;
  void extend(std::size_t count) override;
  MoveCounts move(std::size_t first) override;

 private:
  void explain_zeros();
  /// Fits the outline of the rows before `half` to the others, and theirs to those.
  void fit(std::size_t half, double beta, std::span<const double> weights);

  Moves moves_;
  TemperedMoves kind_;
  Cloud cloud_, spare_;
  std::string zero_weight_ = "a draw outside the support";
  Pardons pardons_;
  std::array<Outline, 2> outlines_;
  std::array<Station, 2> stations_;
  std::vector<const Station*> places_;  // by particle
  // Of this stage:
  std::size_t rounds_ = 0;
  double independent_rate_ = 1;
};

/// Vectors that have taken in a batch of data.
struct Assimilation {
  Array theta;
  Posterior posterior;  ///< Its evidence is that of the batch, given the data before.
};

/// Tempers in the likelihood of `batch`. `theta` has equally weighted draws from `before`; if that
/// is null, they are drawn from the batch's prior.
Assimilation assimilate(const Model* before, const Array& theta, const Model& batch,
                        const TemperingOptions& options);

}  // namespace worldfork::tempering

// Paths of targets over vectors θ.
#pragma once

#include <memory>
#include <span>

#include "infer/tempering/ellipsoid.hpp"
#include "worldfork/infer/posterior.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::tempering {

/// The targets exp(base + β ℓ), for β from 0 to 1. Weights and moves both come from these two
/// terms, so they cannot disagree. An instance serves one thread, and takes batches as a `Density`
/// does.
class Path {
 public:
  virtual ~Path() = default;
  virtual std::unique_ptr<Path> clone() const = 0;
  /// The density whose likelihood is ℓ.
  virtual Density& density() = 0;
  /// As those of `Density`.
  virtual double cost() const = 0;
  virtual bool concurrent() const = 0;

  virtual void evaluate(std::span<const double> theta, std::span<double> base,
                        std::span<double> log_likelihood) = 0;
  /// Of the base and of ℓ. Where the base has none they may be those of a stand-in.
  virtual void gradients(std::span<const double> theta, std::span<double> base,
                         std::span<double> log_likelihood) = 0;
};

/// From a density's reference to the density. `spread` describes draws from the reference.
std::unique_ptr<Path> reference_path(const Density& density, const Ellipsoid& spread);
/// From the whole of `before` to that times the likelihood of `batch`, which has the same latents.
std::unique_ptr<Path> batch_path(const Density& before, const Density& batch);

/// The sites and return values at each θ, from one run of the model for each distinct one.
Posterior posterior_at(Density& density, std::span<const double> theta, const Selector& keep,
                       const Limits& limits);

}  // namespace worldfork::tempering

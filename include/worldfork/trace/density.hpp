#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "worldfork/trace/population.hpp"

namespace worldfork {

/// Values for some latents, by address or by family with the integers as leading axes.
using SiteValues = std::vector<std::pair<Address, Array>>;

/// A log density over unconstrained real vectors θ, Jacobians included. A batch holds one θ after
/// another. An instance has scratch memory and serves one thread.
class Density {
 public:
  virtual ~Density() = default;
  virtual std::size_t dimension() const = 0;
  /// For another thread.
  virtual std::unique_ptr<Density> clone() const = 0;
  /// The same coordinates with no Jacobian terms, so that its mode is that of the latents
  /// themselves. By default θ is the latent, and this is a clone.
  virtual std::unique_ptr<Density> without_jacobians() const { return clone(); }
  /// False if it calls a `Function` that is not concurrent; algorithms then use one thread.
  virtual bool concurrent() const { return true; }

  /// The batch size at which one θ costs least. A result never depends on the rest of its batch.
  virtual std::size_t preferred_batch() const { return 1; }
  /// Roughly the nanoseconds for one gradient, counted from the operations and never from a clock.
  virtual double cost() const { return 1000; }
  /// Allocates nothing. Where the model is undefined the log density is -inf or NaN, not an error.
  virtual void gradient(std::span<const double> theta, std::span<double> log_density,
                        std::span<double> gradient) = 0;
  /// The log density in two terms: the reference with the Jacobians, and the rest. The reference
  /// is the latents' own laws, with its guide in place of an improper one, such as a block's.
  virtual void split(std::span<const double> theta, std::span<double> log_reference,
                     std::span<double> log_likelihood) = 0;
  /// Draws one θ from the latents' own laws; false if one is improper.
  virtual bool draw_reference(Key key, std::span<double> theta) = 0;
  /// Draws a batch from the reference. An `Unsupported` error names a latent that has no draws.
  virtual void draw_references(Key key, std::span<double> theta) = 0;
  /// The gradient of the reference at a batch; false, and nothing, if a guide is part of it.
  virtual bool reference_gradient(std::span<const double> theta, std::span<double> gradient) = 0;
  /// Changes one θ so that the named latents take these values; the others keep their coordinates.
  /// An unknown name, a wrong shape or a value outside the support is an `Option` error.
  virtual void assign(const SiteValues& values, std::span<double> theta) = 0;

  /// Gives `sink` the watched sites at each θ, one lane each, and returns what the model returned.
  virtual Returns write_back(std::span<const double> theta, const Selector& watch, Sink& sink) = 0;
  /// The first site whose term or gradient is not finite at one θ, with its values.
  virtual std::string diagnose(std::span<const double> theta) = 0;
  /// The first site with zero density at one θ, if any. An invalid parameter, or a NaN or +inf
  /// term, before it is a `Numerical` error.
  virtual std::string zero_density(std::span<const double> theta) = 0;
  /// Whether `write_back` runs the model itself, and fails if that has more terms in θ than this.
  virtual bool replays() const { return false; }
  /// Observed events that are skipped.
  virtual std::size_t missing() const { return 0; }
};

}  // namespace worldfork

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
  /// The log density in two terms: the latents' own laws with the Jacobians, and the rest.
  virtual void split(std::span<const double> theta, std::span<double> log_reference,
                     std::span<double> log_likelihood) = 0;
  /// Draws one θ from the reference; false if that is improper.
  virtual bool draw_reference(Key key, std::span<double> theta) = 0;
  /// Changes one θ so that the named latents take these values; the others keep their coordinates.
  /// An unknown name, a wrong shape or a value outside the support is an `Option` error.
  virtual void assign(const SiteValues& values, std::span<double> theta) = 0;

  /// Gives `sink` the watched sites at each θ, one lane each, and returns what the model returned.
  virtual Returns write_back(std::span<const double> theta, const Selector& watch, Sink& sink) = 0;
  /// The first site whose term or gradient is not finite at one θ, with its values.
  virtual std::string diagnose(std::span<const double> theta) = 0;
  /// Observed events that are skipped.
  virtual std::size_t missing() const { return 0; }
};

}  // namespace worldfork

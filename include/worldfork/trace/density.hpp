#pragma once

#include <memory>
#include <span>
#include <string>

#include "worldfork/trace/population.hpp"

namespace worldfork {

/// A log density over unconstrained real vectors θ, Jacobians included. A batch holds one θ after
/// another. An instance has scratch memory and serves one thread.
class Density {
 public:
  virtual ~Density() = default;
  virtual std::size_t dimension() const = 0;
  /// For another thread.
  virtual std::unique_ptr<Density> clone() const = 0;

  /// The batch size at which one θ costs least. A result never depends on the rest of its batch.
  virtual std::size_t preferred_batch() const { return 1; }
  /// Allocates nothing. Where the model is undefined the log density is -inf or NaN, not an error.
  virtual void gradient(std::span<const double> theta, std::span<double> log_density,
                        std::span<double> gradient) = 0;
  /// The log density in two terms: the latents' own laws with the Jacobians, and the rest.
  virtual void split(std::span<const double> theta, std::span<double> log_reference,
                     std::span<double> log_likelihood) = 0;
  /// Draws one θ from the reference; false if that is improper.
  virtual bool draw_reference(Key key, std::span<double> theta) = 0;

  /// Gives `sink` the watched sites at each θ, one lane each, and returns what the model returned.
  virtual Returns write_back(std::span<const double> theta, const Selector& watch, Sink& sink) = 0;
  /// The first site whose term or gradient is not finite at one θ, with its values.
  virtual std::string diagnose(std::span<const double> theta) = 0;
  /// Observed events that are skipped.
  virtual std::size_t missing() const { return 0; }
};

}  // namespace worldfork

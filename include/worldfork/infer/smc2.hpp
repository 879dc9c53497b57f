// SMC² (Chopin, Jacob and Papaspiliopoulos 2013): SMC over the parameters, each particle of which
// has a filter of its own over the other latents. The target is the model's posterior. Each draw of
// the result is one parameter particle with one run of its filter.
#pragma once

#include <optional>

#include "worldfork/infer/smc.hpp"

namespace worldfork {

/// The outer level of `smc2`, whose particles are parameters.
struct Smc2Options {
  /// Every run must draw them before any other sample, and before any observation.
  Selector parameters{};
  std::size_t parameter_particles = 100;
  /// They are resampled and moved when their effective size falls below this share.
  double parameter_threshold = 0.5;
  /// PMMH steps of each, after a resampling.
  std::size_t moves = 3;
  /// As for PMMH. Without it, the steps follow the particles' covariance, which gives the evidence
  /// a bias that shrinks with their number.
  std::optional<double> step_size{};
};

/// A filter that loses all its weight gives its parameter particle a zero weight.
Posterior smc2(const Model& model, const Smc2Options& options, const SmcOptions& filter = {});

template <FunctionModel F>
Posterior smc2(F model, const Smc2Options& options, const SmcOptions& filter = {}) {
  return smc2(*worlds_model(std::move(model)), options, filter);
}

}  // namespace worldfork

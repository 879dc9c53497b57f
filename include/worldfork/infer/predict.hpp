// Runs a model again on the draws of a fit.
#pragma once

#include <optional>

#include "worldfork/infer/posterior.hpp"

namespace worldfork {

/// What the methods that run a model again on the draws of a fit share.
struct RerunOptions {
  std::optional<std::uint64_t> seed;
  std::optional<std::size_t> threads;  ///< An upper limit; by default the processors available.
  Limits limits;
  OnProgress progress;
};

/// The options of `predict` and `log_likelihood`.
struct PredictOptions : RerunOptions {
  /// Each run takes its latents from one of these draws. With none, all come from their priors.
  const Draws* posterior = nullptr;
  /// The sites that the fit kept. One of these that `posterior` lacks is new, and is drawn from its
  /// prior, as are the further entries of a longer array. Any other is refused.
  Selector held = Selector::all();
  Selector redraw;  ///< Latents to draw from their priors even so.
  /// The model before an intervention. Latents whose law then differs are drawn again.
  const Model* factual = nullptr;
  std::size_t draws = 1000;  ///< With no posterior.
  Selector keep = Selector::all();
};

/// What `predict` and `log_likelihood` give.
struct Prediction {
  Posterior runs;  ///< In the order of the posterior's draws, and with their weights.
  Draws data;      ///< One draw, which holds what each observation was given; NaN where missing.
};

/// Draws every observation afresh. A factor changes no weight, unless it rules the run out.
Prediction predict(const Model& model, const PredictOptions& options = {});
/// The log density of each event of each observation; NaN where it is not scored.
Prediction log_likelihood(const Model& model, const PredictOptions& options);

}  // namespace worldfork

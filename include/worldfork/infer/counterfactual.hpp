// What would have happened in the same world, had something been different.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "worldfork/infer/predict.hpp"

namespace worldfork {

/// How a site's value follows from its law and from noise of its own. Without one, the value is the
/// law's quantile of uniform noise. Both functions need concrete values, and so the worlds engine.
struct Mechanism {
  /// Noise that gives this value, drawn from its law given that it does.
  std::function<Array(const Law&, const Array& value, Rng&)> abduct;
  std::function<Array(const Law&, const Array& noise)> apply;
};

/// A change to a site's equation, in the twin world.
struct Intervention {
  Array shift;                             ///< Added to the value.
  std::function<Law(const Law&)> replace;  ///< The new law, from the old; it takes the same noise.
  bool fresh = false;                      ///< Draw new noise instead.
};

/// How the twin world differs, and how sites follow from their noise.
struct CounterfactualOptions : RerunOptions {
  std::vector<std::pair<Selector, Mechanism>> mechanisms;
  std::vector<std::pair<Selector, Intervention>> interventions;
  /// Draw afresh a site that has no noise to take, instead of refusing it.
  bool draw_unaligned = false;
};

/// The draws of both are paired, and have the same weights.
struct Counterfactual {
  Posterior factual;
  Posterior twin;
  std::vector<Address> unaligned;
};

/// `posterior` holds every latent of `conditioned`, which is `model` given the evidence. `twin` is
/// `model` with any sites that are fixed.
Counterfactual counterfactual(const Model& model, const Model& conditioned, const Draws& posterior,
                              const Model& twin, const CounterfactualOptions& options);

}  // namespace worldfork

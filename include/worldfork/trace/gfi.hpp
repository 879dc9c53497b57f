// The generative function interface (Cusumano-Towner, Saad, Lew and Mansinghka 2019). γ is a run's
// unnormalised density, and q the density of the values that an operation drew. Observations are
// part of the model, and constraints stay in force in the traces that come from a constrained one.
// No operation changes a trace, and a trace holds no world.
#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "worldfork/core/monitor.hpp"
#include "worldfork/trace/program.hpp"
#include "worldfork/trace/trace.hpp"
#include "worldfork/trace/values.hpp"

namespace worldfork::gfi {

/// One run of a model with its arguments.
struct Trace {
  std::shared_ptr<const Program> program;
  /// An impossible run ends at the site that made it so.
  worldfork::Trace sites;
  std::any value;    ///< What the model returned; empty if the run is impossible.
  double score = 0;  ///< log γ.
  Values constraints;
  std::vector<std::shared_ptr<const Site>> latents;  ///< In the order of their entries.

  const Array& operator[](const Address& address) const { return sites.at(address).value; }
};

/// What the operations on traces share.
struct Options {
  std::optional<std::uint64_t> seed{};
  /// Whether a value or a selection that no site takes is let pass.
  bool allow_unreached = false;
  Limits limits{};
  OnProgress progress{};
};

/// A trace, and the log weight of the operation that made it.
struct Weighted {
  Trace trace;
  double log_weight = 0;
  std::vector<Entry> discard;  ///< Of `update`: the old samples that were replaced or vanished.
};

/// Draws every latent from its law.
Trace simulate(std::shared_ptr<const Program> program, const Options& options = {});

/// Constrains some samples, and draws the others from their guides or laws. The weight is γ / q.
Weighted generate(std::shared_ptr<const Program> program, Values constraints,
                  const Options& options = {});

/// log γ of the run that has these values. A sample without one is an error.
double assess(std::shared_ptr<const Program> program, Values values, const Options& options = {});

/// Sets some samples, keeps the others and draws new ones. The weight is γ′ / (γ q). `program`,
/// unless it is null, is the model with other arguments.
Weighted update(const Trace& trace, Values values, std::shared_ptr<const Program> program = {},
                const Options& options = {});

/// Draws the selected latents again, and any that lose their support. The weight is the
/// Metropolis-Hastings ratio of the move, without the probability of the selection.
Weighted regenerate(const Trace& trace, const Selector& selection, const Options& options = {});

}  // namespace worldfork::gfi

// Markov chains over the runs of a model.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "worldfork/infer/kernels.hpp"
#include "worldfork/infer/posterior.hpp"
#include "worldfork/trace/callable.hpp"

namespace worldfork {

/// The options of Markov chains, particle MCMC included.
struct McmcOptions {
  std::size_t draws = 1000;   ///< For each chain, after its warm-up.
  std::size_t warmup = 1000;  ///< Steps in which kernels tune themselves.
  std::size_t chains = 4;
  std::size_t thin = 1;  ///< Steps for each draw.
  std::optional<std::uint64_t> seed;
  /// At most this many; by default, the processors that this one may run on. The draws are the same
  /// with any number.
  std::optional<std::size_t> threads;
  /// Starting values: one set for all chains, or one each. Other latents start from their priors.
  std::vector<SiteValues> init;
  std::vector<ChainState> resume{};  ///< As in `HamiltonianOptions`, as is the next.
  std::size_t first_chain = 0;
  Selector keep = Selector::all();  ///< The sites whose values the result holds.

  Limits limits;
  OnProgress progress;  ///< Of steps, warm-up included.
  /// As `HamiltonianOptions::is_interruption`.
  std::function<bool(const std::exception_ptr&)> is_interruption;
};

/// The result's `draw_stats` are lp, acceptance_rate and what the kernels report. Its `stats` are
/// the counts proposals and invalid_proposals since warm-up, missing, and on the worlds engine
/// sites_run.
Posterior mcmc(const Model& model, const Kernel& kernel, const McmcOptions& options = {});
/// `mcmc` with `kernels::automatic`.
Posterior mh(const Model& model, const McmcOptions& options = {});

/// Starts `walker` at a run of positive density. If none is found, the error names a site.
void find_start(Walker& walker, const SiteValues& given, Key key);
/// How much of the model a move of each family of latents evaluates, in words.
std::string explain_moves(const Model& model, const Limits& limits = {});

template <FunctionModel F>
Posterior mcmc(F model, const Kernel& kernel, const McmcOptions& options = {}) {
  return mcmc(*worlds_model(std::move(model)), kernel, options);
}

template <FunctionModel F>
Posterior mh(F model, const McmcOptions& options = {}) {
  return mh(*worlds_model(std::move(model)), options);
}

}  // namespace worldfork

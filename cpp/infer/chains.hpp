// What every method that runs several Markov chains does alike.
#pragma once

#include <algorithm>
#include <exception>
#include <functional>
#include <span>

#include "worldfork/core/error.hpp"
#include "worldfork/core/executor.hpp"
#include "worldfork/infer/hamiltonian_settings.hpp"
#include "worldfork/infer/posterior.hpp"

namespace worldfork {

/// Refuses starting values that would be ignored, or are neither one set nor one for each chain.
void check_starts(const std::vector<SiteValues>& init, std::size_t chains, bool resumes);

/// Of any options with `draws`, `chains` and `threads`, and perhaps `init`.
template <class Options>
void check_chain_counts(const Options& options) {
  if (options.draws == 0 || options.chains == 0 || options.threads == 0) {
    fail(Cause::Option, "draws, chains and threads must be at least 1");
  }
  if constexpr (requires { options.init; }) {
    check_starts(options.init, options.chains, !options.resume.empty());
  }
}

/// With `resume`, the states say how many chains there are, and their warm-up is over.
template <class Options>
Options as_resumed(Options options) {
  if (options.resume.empty()) return options;
  options.chains = options.resume.size();
  for (const ChainState& state : options.resume)
    options.warmup = std::min(options.warmup, state.steps);
  return options;
}

/// The starting values of a chain, from none, one set for all, or one each.
SiteValues start_of(const std::vector<SiteValues>& init, std::size_t chain);
/// The runs of a saved chain. It is a `Data` error unless there are `count`.
std::span<const SiteValues> saved_runs(const ChainState& state, std::size_t count);

/// Unwinds the work of one thread because another has failed.
struct Stopped : std::exception {};

/// Calls `work(i)` for each `i` below `threads`, the first on this thread. While it waits for the
/// others it calls `report`. After any exception it calls `stop`, waits, and lets that go on.
void run_on_threads(std::size_t threads, const std::function<void(std::size_t)>& work,
                    const std::function<void()>& stop, const std::function<void()>& report);

/// Of a result with fewer draws than were asked for.
void warn_if_interrupted(Posterior& posterior, std::size_t chains, std::size_t draws);
/// How the warning of the next function begins.
constexpr const char* kNotConverged = "the chains have not converged";
/// `positions` has some numbers for each draw.
void warn_if_chains_disagree(Posterior& posterior, std::span<const double> positions);
/// Counts the divergences in `draw_stats`, and warns of those and of exhausted trees. `cure` words
/// the advice for that many divergences.
void warn_of_trajectories(Posterior& posterior, const std::function<std::string(double)>& cure);

}  // namespace worldfork

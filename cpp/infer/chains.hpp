// What every method that runs several Markov chains does alike.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "worldfork/core/error.hpp"
#include "worldfork/core/executor.hpp"
#include "worldfork/infer/hamiltonian_settings.hpp"
#include "worldfork/infer/posterior.hpp"

namespace worldfork {

/// Of any options with `draws`, `chains`, `threads` and `init`.
template <class Options>
void check_chain_counts(const Options& options) {
  if (options.draws == 0 || options.chains == 0 || options.threads == 0) {
    fail(Cause::Option, "draws, chains and threads must be at least 1");
  }
  if (options.init.size() > 1 && options.init.size() != options.chains) {
    fail(Cause::Option, "init has ", options.init.size(), " starts for ", options.chains,
         " chains");
  }
}

/// Calls `work(i)` for each `i` below `threads`, the first on this thread. While it waits for the
/// others it calls `report`. After any exception it calls `stop`, waits, and lets that go on.
void run_on_threads(std::size_t threads, const std::function<void(std::size_t)>& work,
                    const std::function<void()>& stop, const std::function<void()>& report);

/// Of a result with fewer draws than were asked for.
void warn_if_interrupted(Posterior& posterior, std::size_t chains, std::size_t draws);
/// `positions` has some numbers for each draw.
void warn_if_chains_disagree(Posterior& posterior, std::span<const double> positions);
/// Counts the divergences in `draw_stats`, and warns of those and of exhausted trees. `cure` words
/// the advice for that many divergences.
void warn_of_trajectories(Posterior& posterior, const std::function<std::string(double)>& cure);

}  // namespace worldfork

// Running chains on threads, several to one call of the density.
#pragma once

#include <atomic>
#include <deque>
#include <vector>

#include "infer/hamiltonian/chain.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork::hamiltonian {

/// A chain and what it has drawn since its warm-up.
struct Record {
  Record(const HamiltonianSettings& settings, const State& start, double gradient_cost, Key key)
      : chain(settings, start, gradient_cost, key) {}

  Chain chain;
  std::vector<double> positions;
  std::vector<Transition> transitions;
  std::size_t faults = 0;  ///< Draws that diverged at a point with no finite density or gradient.
  std::vector<double> fault;          ///< The first such point.
  std::atomic<std::size_t> done = 0;  ///< Its transitions in this run, for other threads to read.
};

struct Plan {
  std::size_t warmup;  ///< The transitions before the first draw.
  std::size_t draws;
  std::size_t threads;  ///< At most; the calling thread is one.
  std::size_t memory;   ///< Bytes for the draws of all chains.
  OnProgress on_progress;
  std::size_t earlier = 0;  ///< Those that each chain had made before this run.
};

/// Advances every chain until it has made `goal` transitions. Chains take short turns, so that
/// after an exception each has about as many draws. What a chain draws does not depend on the
/// threads or the turns.
void run_chains(Density& density, std::deque<Record>& records, const Plan& plan, std::size_t goal);

}  // namespace worldfork::hamiltonian

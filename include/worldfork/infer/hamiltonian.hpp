// Markov chains that follow gradients: the No-U-Turn sampler and plain Hamiltonian Monte Carlo.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <vector>

#include "worldfork/dist/block.hpp"
#include "worldfork/infer/hamiltonian_settings.hpp"
#include "worldfork/infer/posterior.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork {

/// The options of `nuts` and `hmc`.
struct HamiltonianOptions {
  std::size_t draws = 1000;  ///< For each chain, after its warm-up.
  std::size_t warmup = HamiltonianSettings().warmup;
  std::size_t chains = 4;
  std::optional<std::uint64_t> seed{};
  /// At most this many; by default, the processors that this one may run on. The draws are the same
  /// with any number.
  std::optional<std::size_t> threads{};
  /// Starting values: one set for all chains, or one each. Other latents start at random.
  std::vector<SiteValues> init{};
  /// The `chain_states` of an earlier result, which go on in place of new chains. Given that run's
  /// other options, they draw what it would have drawn next.
  std::vector<ChainState> resume{};
  /// The number of the first new chain, so that some of a seed's chains can run without the rest.
  std::size_t first_chain = 0;
  /// For a chain that runs without the rest: adds the statistic standing, which tells whether it
  /// would have been rescued among them.
  bool reports_standing = false;
  Selector keep = Selector::all();  ///< The sites whose values the result holds.

  std::optional<int> max_depth{};         ///< Of NUTS's trees; 10 by default.
  std::optional<std::size_t> steps{};     ///< In each transition of plain HMC; 10 by default.
  std::optional<double> target_accept{};  ///< As in `HamiltonianSettings`.
  std::optional<double> step_size{};      ///< Given, it is not tuned.
  MetricKind metric = HamiltonianSettings().metric;
  Schedule schedule = HamiltonianSettings().schedule;

  Limits limits{};
  OnProgress progress{};  ///< Of transitions, warm-up included.
  /// Asked about an exception that stops the chains. If it says true and there are draws, they are
  /// the result, cut to one length; otherwise the exception goes on.
  std::function<bool(const std::exception_ptr&)> is_interruption{};
};

/// The result's `draw_stats` are lp, acceptance_rate, step_size, n_steps, diverging, energy,
/// tree_depth and reached_max_treedepth. Its `stats` are divergences, leapfrogs (warm-up included),
/// missing, rescued (chains moved out of a negligible mode), and each chain's metric as a
/// `MetricKind`.
Posterior nuts(const Model& model, const HamiltonianOptions& options = {});
/// The block is the site "theta".
Posterior nuts(const Block& block, const HamiltonianOptions& options = {});
Posterior nuts(Density& density, const HamiltonianOptions& options = {});

/// As `nuts`, with a fixed number of leapfrog steps. A tuned step size is jittered by up to half.
Posterior hmc(const Model& model, const HamiltonianOptions& options = {});
Posterior hmc(const Block& block, const HamiltonianOptions& options = {});
Posterior hmc(Density& density, const HamiltonianOptions& options = {});

}  // namespace worldfork

// Methods that reach the posterior through the targets prior × likelihood^β, and so cross between
// its modes and estimate its evidence. A block's sampler stands for its prior.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <vector>

#include "worldfork/dist/block.hpp"
#include "worldfork/infer/mover.hpp"
#include "worldfork/infer/posterior.hpp"
#include "worldfork/trace/callable.hpp"

namespace worldfork {

/// How vectors move. Each kind takes its shape from the population.
enum class TemperedMoves : std::uint8_t {
  Auto,  ///< Independent proposals while they are accepted, and local moves where they are not.
  RandomWalk,
  Independent,
  Hamiltonian,
};

/// The options of `tempered_smc`.
struct TemperingOptions {
  std::size_t particles = 1000;
  std::optional<std::uint64_t> seed{};
  /// Each stage goes as far as keeps this share of the effective sample size; one half by default.
  std::optional<double> target_ess{};
  /// A fixed ladder in place of that, rising to 1. It may start with 0.
  std::vector<double> betas{};
  std::size_t max_stages = 1000;
  TemperedMoves moves = TemperedMoves::Auto;
  /// If set, the particles are complete traces, and this moves them.
  Kernel kernel{};
  /// Rounds of moves at each stage; by default, until the particles forget where they started.
  std::optional<std::size_t> steps{};
  /// If not zero, each stage runs chains of this length and keeps all their states.
  std::size_t waste_free = 0;
  Selector keep = Selector::all();
  /// At most this many; by default, the processors available. The result is the same with any.
  std::optional<std::size_t> threads{};
  Limits limits{};
  OnProgress progress{};  ///< Of stages.
};

/// The particles are vectors where the model has a density, and otherwise complete traces. The
/// result's `stats` hold the ladder `betas`, from 0, and each stage's `ess_history`, `acceptance`
/// and `steps`.
Posterior tempered_smc(const Model& model, const TemperingOptions& options = {});
/// The block is the site "theta".
Posterior tempered_smc(const Block& block, const TemperingOptions& options = {});
Posterior tempered_smc(Density& density, const TemperingOptions& options = {});

template <FunctionModel F>
Posterior tempered_smc(F model, const TemperingOptions& options = {}) {
  return tempered_smc(*worlds_model(std::move(model)), options);
}

/// The options of `parallel_tempering`.
struct ParallelTemperingOptions {
  std::size_t draws = 1000;   ///< For each chain: one a scan, after the warm-up.
  std::size_t warmup = 1000;  ///< Scans that tune the ladder and the moves.
  std::size_t chains = 4;     ///< Independent ladders.
  /// Chain `c` has the random stream of number `first_chain + c`.
  std::size_t first_chain = 0;
  /// The rungs of each ladder; by default, as many as the path is found to need.
  std::optional<std::size_t> temperatures{};
  TemperedMoves moves = TemperedMoves::Auto;
  std::size_t steps = 1;  ///< Rounds of moves in each scan.
  std::optional<std::uint64_t> seed{};
  Selector keep = Selector::all();
  std::optional<std::size_t> threads{};
  Limits limits{};
  OnProgress progress{};  ///< Of scans, warm-up included.
  /// As in `HamiltonianOptions`.
  std::function<bool(const std::exception_ptr&)> is_interruption{};
};

/// The result's `stats` hold, as means over the chains, the ladder `betas`, each pair's swap
/// `rejection`, their sum `barrier`, and each rung's `acceptance`; and the total `round_trips`.
Posterior parallel_tempering(const Model& model, const ParallelTemperingOptions& options = {});
Posterior parallel_tempering(const Block& block, const ParallelTemperingOptions& options = {});
Posterior parallel_tempering(Density& density, const ParallelTemperingOptions& options = {});

}  // namespace worldfork

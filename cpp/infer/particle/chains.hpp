// The driver that every particle MCMC method shares: threads, progress, interruption and storage.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "infer/particle/path.hpp"
#include "worldfork/infer/particle_mcmc.hpp"

namespace worldfork::particle {

/// A number that goes with each draw.
struct Figure {
  const char* name;
  double value;
  DType dtype = DType::Real;
};

/// It has a path from its construction on.
class Chain {
 public:
  virtual ~Chain() = default;
  /// One transition, drawn from `key`. It may come on another thread than the constructor. If it is
  /// interrupted, the chain stands where it did or where it would.
  virtual void step(Key key, bool warming) = 0;
  /// Fills in the runs and the tuning.
  virtual void save(ChainState& state) const = 0;
  /// The same object for as long as the chain stays.
  virtual std::shared_ptr<const Path> path() const = 0;
  /// Of the last transition; always the same names.
  virtual std::vector<Figure> figures() const = 0;
  /// Numbers on which the chains are compared for a warning; always as many.
  virtual std::vector<double> position() const { return {}; }
  /// Adds the chain's share of the statistics and warnings to a finished result.
  virtual void report(Posterior& posterior) const = 0;
};

struct Origin {
  std::size_t index;
  Key key;
  Monitor& monitor;         ///< The chain's own, which outlives it.
  const ChainState* saved;  ///< Null for a new chain.
};
using StartChain = std::function<std::unique_ptr<Chain>(const Origin&)>;

Posterior run_chains(std::string method, const Model& model, const SmcOptions& filter,
                     const ParticleChains& options, const StartChain& start);

/// The same options, under which a sweep no longer looks for misspelt names. That is quicker, once
/// a first sweep has passed `check_names`.
SmcOptions with_names_checked(SmcOptions options);

/// Refuses the options for filtering summaries, smoothing and moves.
void check_plain(const char* method, const SmcOptions& filter);

/// How many filters a chain tries, for one whose particles do not all lose their weight.
constexpr std::size_t kMostStarts = 100;
/// When none of those did. `last_zero` is as from `Population::last_zero_weight`.
[[noreturn]] void refuse_start(std::size_t particles, const std::string& last_zero,
                               const char* advice = "");

/// Adds to a statistic that counts something.
void add_count(Posterior& posterior, const char* name, std::size_t count);
/// Adds `missing`, and the warnings that the result lacks.
void report_runs(Posterior& posterior, const PopulationStats& runs);

}  // namespace worldfork::particle

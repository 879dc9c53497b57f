// The interface between algorithms and engines.
#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worldfork/core/limits.hpp"
#include "worldfork/core/monitor.hpp"
#include "worldfork/random/key.hpp"
#include "worldfork/trace/policy.hpp"

namespace worldfork {

/// The position of a run in its population.
using Lane = std::uint32_t;

/// Receives the values of sites as runs reach them.
class Sink {
 public:
  virtual ~Sink() = default;
  /// Room for a site that every lane has: element `e` of lane `i` goes at `e * lanes + i`. It stays
  /// valid until the call that was given this sink returns.
  virtual std::span<double> column(const Address& address, SiteKind kind, const Shape& shape,
                                   DType dtype) = 0;
  /// One lane's value. Lanes come in increasing order.
  virtual void put(Lane lane, const Address& address, SiteKind kind, const Array& value) = 0;
};

/// What the model returned, in one of two forms.
struct Returns {
  /// From a graph: each number or array in the return value, with lanes as its first axis.
  std::vector<Array> leaves;
  /// From worlds: one object for each lane, empty where the run stopped at zero weight.
  std::vector<std::any> objects;
};

/// What an algorithm asks of a new population.
struct Launch {
  std::size_t size = 1;
  Key key;
  /// The samples and deterministic sites whose values go to `Step::sink`.
  Selector watch;
  /// Whether `watch` takes observations too.
  bool observations = false;
  /// Whether `Step` will ask for the prior, likelihood and proposal terms.
  bool densities = false;
  /// Run the code before the first site once, for all lanes. Wrong if that code is random.
  bool share_prefix = false;
  /// The latents that `revise` may move. Unless it is empty, the population keeps each lane's path.
  Selector movable;
  /// If not zero, `revise` moves only latents that were reached within this many last barriers.
  std::size_t lag = 0;
  /// Whether `returns` will be asked for. If not, lanes carry only what later sites need.
  bool returns = true;
  Limits limits;
  Monitor* monitor = nullptr;

  Executor* executor() const { return monitor != nullptr ? monitor->executor : nullptr; }
};

/// Whether a sink can be given sites of this kind.
inline bool is_watchable(SiteKind kind, bool observations) {
  return kind == SiteKind::Observe ? observations : kind != SiteKind::Factor;
}

/// One call of `advance`. Each non-empty span has an entry for each lane, which is added to.
struct Step {
  const Policy* policy = nullptr;  ///< Null draws every latent from its guide or law.
  bool to_end = false;             ///< Pass every barrier.
  std::span<const Lane> subset;    ///< In increasing order; empty means every lane.
  /// Target over proposal density of the new sites. A lane at -inf does not run, and stays there.
  std::span<double> log_weight;
  std::span<double> log_prior;
  std::span<double> log_likelihood;
  std::span<double> log_proposal;
  Sink* sink = nullptr;
};

class Walker;
struct WalkerOptions;

/// One call of `revise`.
struct Revision {
  const Policy* policy = nullptr;  ///< The constraints that the runs took, and the temperature.
  std::span<const Lane> subset;    ///< In increasing order; empty means every lane with weight.
  /// Hears each lane as a walker whose target ends where the lane stands, and whose `latents` are
  /// the movable ones. Every lane comes as the same object, so that kernels are bound once a call.
  std::function<void(Lane, Walker&)> move;
};

/// Facts about the runs so far, for a result's statistics.
struct PopulationStats {
  std::size_t barriers = 0;  ///< In the whole model; zero when it cannot be known beforehand.
  std::size_t missing = 0;   ///< Observed events that were skipped, in the run that skipped most.
  std::size_t new_sites = 0;
  std::size_t replayed_sites = 0;
  std::vector<std::string> warnings;
};

/// A batch of runs of one model. Destroying it discards every run.
class Population {
 public:
  virtual ~Population() = default;
  virtual std::size_t size() const = 0;

  /// Runs each lane past its next barrier, or to its end. Finished lanes stay as they are. Returns
  /// whether any lane stopped at a barrier. An invalid parameter or a NaN or +inf weight in a lane
  /// that has weight is an error naming the site.
  virtual bool advance(const Step& step) = 0;
  /// Lane `i` becomes a copy of lane `ancestors[i]`, with a random stream of its own. The size may
  /// change.
  virtual void select(std::span<const Lane> ancestors) = 0;
  /// An independent copy, whose future draws come from `key`.
  virtual std::unique_ptr<Population> fork(Key key) = 0;
  /// Whether all lanes with weight are in one state, so that equal values from here on would give
  /// them equal weights. False is always allowed.
  virtual bool converged(std::span<const double> /*log_weights*/) { return false; }

  /// Lets Markov moves change the lanes. Each then goes on from its walker's run.
  virtual void revise(const Revision& revision);
  /// Of a movable population: gives `sink` every watched site of each lane's run as it now is.
  virtual void paths(Sink& sink);

  /// Once every lane has finished or has no weight.
  virtual Returns returns() = 0;
  /// The site that last took a run's weight to zero, with its values, as `describe` gives it.
  virtual std::string last_zero_weight() = 0;
  virtual PopulationStats stats() const = 0;
};

class Density;

/// A model with its arguments, ready to run on one engine.
class Model {
 public:
  virtual ~Model() = default;
  /// "graph", "worlds" or "steps", for reports: no algorithm branches on it.
  virtual std::string_view engine() const = 0;
  virtual std::unique_ptr<Population> populate(const Launch& launch) const = 0;
  /// Whether its populations may run on several threads at once.
  virtual bool concurrent() const { return false; }
  /// Whether it needs no lock that its caller holds, such as an interpreter's. A `Function` or a
  /// `Family` that needs one takes it for itself.
  virtual bool self_contained() const { return concurrent(); }
  /// Whether a run may draw randomness without a site, so that its latents do not determine it.
  virtual bool may_have_noise() const { return true; }
  /// The density of every latent. An `Unsupported` error says why there is none.
  virtual std::unique_ptr<Density> density() const = 0;
  /// For one chain of moves. It has no run until it is started.
  virtual std::unique_ptr<Walker> walker(const WalkerOptions& options) const;
};

}  // namespace worldfork

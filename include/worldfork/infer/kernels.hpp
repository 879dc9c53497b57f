// Markov kernels. Each leaves the posterior invariant on both engines, also where moves create and
// drop latents, unless it says that it refuses those.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "worldfork/infer/hamiltonian_settings.hpp"
#include "worldfork/infer/mover.hpp"

namespace worldfork::kernels {

/// Which of its sites a single-site kernel updates in one step. Each event of an array is updated
/// on its own.
enum class Scan : bool {
  Sweep,   ///< All, one after another.
  Random,  ///< One, chosen uniformly.
};

/// Chooses an update for each site by its support, and tunes it in warm-up. Continuous latents that
/// prove to be correlated also move together.
Kernel automatic(Selector sites = Selector::all());
/// Proposes from each site's own law.
Kernel prior(Selector sites = Selector::all(), Scan scan = Scan::Sweep);
/// Gaussian steps on continuous sites, and the prior on others. With no `scale`, steps are taken in
/// unconstrained space and tuned for each site.
Kernel random_walk(Selector sites = Selector::all(), std::optional<double> scale = {},
                   Scan scan = Scan::Sweep);
/// Draws from the full conditional over a finite support. Refuses a change of structure.
Kernel gibbs(Selector sites = Selector::all(), Scan scan = Scan::Sweep);
/// Slice sampling in unconstrained space, by steps of `width`, which is tuned if not given. Refuses
/// a change of structure.
Kernel slice(Selector sites = Selector::all(), std::optional<double> width = {},
             Scan scan = Scan::Sweep);
/// Draws from a full conditional that the engine knows in closed form. Refuses any other site.
Kernel conjugate(Selector sites = Selector::all(), Scan scan = Scan::Sweep);

/// Proposes all the sites of a group at once: from their priors, or by Gaussian steps of `scale`. A
/// move that changes which sites are in the group is rejected. `scan` is over the groups.
Kernel block_gibbs(std::vector<Selector> groups, std::optional<double> scale = {},
                   Scan scan = Scan::Sweep);
/// Gaussian steps on all the sites together, by default as many as their dimension. With no
/// `scale`, the covariance is learnt in warm-up.
Kernel block_random_walk(Selector sites = Selector::all(), std::optional<double> scale = {},
                         std::optional<std::size_t> steps = {});

/// The current run, as a proposal sees it. It lasts for one call.
class View {
 public:
  explicit View(Walker& walker) : walker_(&walker) {}
  bool contains(const Address& address) const;
  /// Of a latent; an error names an absent one.
  Array operator[](const Address& address) const;
  /// Of the latents, in the order they were reached.
  std::vector<Address> addresses() const;

 private:
  Walker* walker_;
};

/// Takes `steps` Gaussian Metropolis steps, by default the dimension, on a cheap log density of the
/// sites, and then corrects them with one run of the model. `cheap` must be finite wherever the
/// posterior is positive.
using CheapDensity = std::function<double(const SiteValues& values)>;
Kernel delayed_acceptance(Selector sites, CheapDensity cheap, double scale = 0.1,
                          std::optional<std::size_t> steps = {});

/// The law from which to propose a site that has `value`.
using Proposal = std::function<Law(const Array& value, const View& run)>;
/// Proposes whole sites. The proposal is asked again for the way back, unless it is `symmetric`.
/// `name` stands for it in errors.
Kernel custom(Selector sites, Proposal proposal, bool symmetric = false, Scan scan = Scan::Sweep,
              std::string name = "custom");

/// Gives an auxiliary program its variables: fresh ones on the way out, and on the way back those
/// that the involution made.
using AuxiliaryDraw = std::function<Array(const Address& name, const Law& law, const Shape& batch)>;
/// Where an involution takes a run and its auxiliary variables.
struct Jump {
  SiteValues values;             ///< Latents that change or come into being.
  std::vector<Address> removed;  ///< Latents that vanish, and whose values the map has carried on.
  SiteValues auxiliary;
  std::optional<double> log_jacobian;  ///< Required; zero for a map that only rearranges.
};
/// A move that draws auxiliary values, and then applies a map that is its own inverse.
struct Involution {
  std::function<void(const View& run, const AuxiliaryDraw& draw)> auxiliary;
  std::function<Jump(const View& run, const SiteValues& auxiliary)> map;
  /// Whether to apply the map twice at every step, and fail unless that leads back.
  bool check = true;
  /// If set, the way back draws from this program, the map need only be a bijection, and the move
  /// is weighed, not tested. Such a kernel serves only as `SmcOptions::smcp3`.
  std::function<void(const View& run, const AuxiliaryDraw& draw)> backward{};
};
/// Reversible jumps and any other deterministic map (Green 1995; Neklyudov et al. 2020).
Kernel involutive(Involution involution);

/// NUTS, or plain HMC if `settings.steps` is not zero, on the continuous latents among `sites`. On
/// the worlds engine those must be blocks, whose moves are then corrected by the whole model. The
/// warm-up is the chain's.
Kernel hamiltonian(Selector sites = Selector::all(), HamiltonianSettings settings = {});
/// `hamiltonian` on every continuous latent, then `automatic` on the others.
Kernel hamiltonian_within_gibbs(HamiltonianSettings settings = {});

/// Each in turn.
Kernel cycle(std::vector<Kernel> parts);
/// One at random, in proportion to `weights`; uniformly if there are none.
Kernel mixture(std::vector<Kernel> parts, std::vector<double> weights = {});
/// Several steps of one.
Kernel repeat(Kernel part, std::size_t times);

}  // namespace worldfork::kernels

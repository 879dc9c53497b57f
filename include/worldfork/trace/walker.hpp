// The interface between Markov kernels and engines.
//
// A walker is one run of a model that can be changed. Its target γ is the product of the run's
// densities up to some barrier, with observations and factors raised to the temperature. Every
// engine gives the general move, `propose`. An engine that knows the dependencies also gives
// `groups` and `conditional`, with which the same kernels go much faster.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worldfork/trace/chance.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork {

/// Stands for one address for the life of a walker. Ids count up from zero.
using LatentId = std::uint32_t;

/// A sample that no rule constrains.
struct Latent {
  Address address;
  Location location;
  Shape batch;  ///< The axes that count its events.
  Shape event;
  DType dtype = DType::Real;
  Support::Kind support = Support::Kind::Real;
  bool proper = true;  ///< Whether its law can be drawn from.
};

/// What a move does to one latent. Latents that no change names keep their values.
struct Change {
  enum class Kind : std::uint8_t {
    Set,      ///< Take `value`, even if the old run lacks the latent. The caller counts q.
    Redraw,   ///< Draw as for a new latent. The walker counts q both ways.
    Release,  ///< The new run must lack the latent. The caller counts the way back.
  };
  LatentId latent = 0;
  Kind kind = Kind::Set;
  Array value;
};

/// What becomes of a kept value that has zero density in the new run.
enum class Stranded : bool {
  Reject,
  /// It is drawn again and counts both ways. The move is impossible if the replacement has positive
  /// density under the old law, since the way back would keep it.
  Redraw,
};

/// The walker's share of a Metropolis-Hastings ratio. A latent is drawn from its guide, or else its
/// law.
struct Outcome {
  double log_target = 0;   ///< log γ(x′) - log γ(x); -inf if the move is impossible.
  double log_forward = 0;  ///< Σ log q of the values that the walker drew.
  double log_reverse = 0;  ///< Σ log q, in the old run, of the values it replaced or dropped.
  /// Whether the walker drew or dropped anything that no change asked for.
  bool restructured = false;
  /// Impossible for an invalid parameter, or a NaN or +inf weight.
  bool invalid = false;
  /// Impossible because this change did not fit: the new run does not reach the latent, gives it
  /// another shape, or keeps a released one.
  std::optional<LatentId> unmet;

  bool possible() const { return log_target > -kInfinity; }
  /// Add the caller's own terms, and give the sum to `Chance::accepts`.
  double log_ratio() const {
    return possible() ? log_target + log_reverse - log_forward : -kInfinity;
  }
};

/// Events of latents, called units, that are independent given everything else, so that they are
/// proposed, scored and accepted as one vector. They share their event shape, dtype and kind of
/// support. Values lie unit after unit. Every call sees the walker's current state.
class Group {
 public:
  struct Unit {
    LatentId latent;
    std::uint32_t event;  ///< Its flat position in the latent's batch.
  };

  virtual ~Group() = default;
  virtual std::span<const Unit> units() const = 0;

  virtual void get(std::span<double> values) = 0;
  /// Moves the walker. Each unit's value has a finite score.
  virtual void set(std::span<const double> values) = 0;
  /// The support's `low` and `high`, element by element.
  virtual void bounds(std::span<double> low, std::span<double> high) = 0;

  /// Each unit's log full conditional, up to a constant that holds until the walker moves: -inf
  /// outside the support, and NaN where a parameter is invalid. `chance` is for a group whose moves
  /// may create latents.
  virtual void score(std::span<const double> values, Chance& chance, std::span<double> scores) = 0;
  /// The same for the current `values`, whose scores an engine may know already.
  virtual void score_current(std::span<const double> values, Chance& chance,
                             std::span<double> scores) {
    score(values, chance, scores);
  }

  /// Each unit's own law. `draw_prior` is called only for proper ones.
  virtual void log_prior(std::span<const double> values, std::span<double> log_densities) = 0;
  virtual void draw_prior(Key key, std::span<double> values) = 0;

  /// Whether `draw_conditional` can draw from every unit's full conditional, at any temperature.
  virtual bool conjugate() const { return false; }
  virtual void draw_conditional(Key key, std::span<double> values);
};

/// The full conditional of some continuous latents, over unconstrained θ with its Jacobians. Every
/// call sees the walker's current values of the other latents, and its temperature.
class Conditional {
 public:
  virtual ~Conditional() = default;
  virtual std::size_t dimension() const = 0;
  /// As `Density::cost`.
  virtual double cost() const = 0;
  virtual void get(std::span<double> theta) = 0;
  /// Moves the walker.
  virtual void set(std::span<const double> theta) = 0;
  /// Returns the log density, which is -inf or NaN where the model is undefined.
  virtual double gradient(std::span<const double> theta, std::span<double> gradient) = 0;
};

/// How much of the model a move of one latent evaluates.
enum class Reach : std::uint8_t {
  Blanket,  ///< The terms that depend on it.
  Key,      ///< Its key of an independent region.
  Suffix,   ///< The run from a copy made at or shortly before it.
  Whole,
};

/// The target of a `Walker`, and its surroundings.
struct WalkerOptions {
  /// Constraints, interventions and the first temperature. It outlives the walker; null has none.
  const Policy* policy = nullptr;
  /// The target ends with this many barriers passed; by default at the model's end.
  std::optional<std::size_t> barriers;
  /// The samples and deterministic sites that `remember` keeps.
  Selector watch;
  Limits limits;
  /// Hears of the work in long runs of the model; it may be null.
  Monitor* monitor = nullptr;
};

/// One run of a model, which Markov moves change.
class Walker {
 public:
  virtual ~Walker() = default;

  /// Draws a first run, or starts again. Latents named in `given`, as in `Density::assign`, take
  /// those values, and improper ones take `constrain` of θ in (-2, 2). Returns nothing, or the site
  /// at which γ became zero or invalid, as `describe` gives it: then only `start` may follow.
  virtual std::optional<std::string> start(Key key, const SiteValues& given) = 0;

  /// Those of the current run, in the order they were reached.
  virtual std::span<const LatentId> latents() = 0;
  /// Grows whenever `latents`, or a `Latent`, changes; a rejection may count as a change too.
  virtual std::uint64_t structure() const = 0;
  /// Nothing if no run can have this address as a latent. The current one need not.
  virtual std::optional<LatentId> id_of(const Address& address) = 0;
  virtual bool has(LatentId id) const = 0;
  // These three concern a latent of the current run, and the first lasts until the next move.
  virtual const Latent& latent(LatentId id) const = 0;
  virtual Array value(LatentId id) = 0;
  virtual Law law(LatentId id) = 0;

  /// Makes the changed run the current one, on trial: `accept` or `reject` must come before the
  /// next move. If the outcome is not possible, nothing may be read before `reject`. A `Numerical`
  /// error at a site makes the outcome invalid; every other error is thrown.
  virtual Outcome propose(std::span<const Change> changes, Stranded stranded, Chance& chance) = 0;
  virtual void accept() = 0;
  virtual void reject() = 0;
  /// Whether the run drew randomness without a site before its first latent. `propose` with no
  /// changes draws that again.
  virtual bool has_leading_noise() const { return false; }
  /// Whether it drew any, so that its latents do not determine it.
  virtual bool has_noise() const { return false; }

  /// Groups that together hold every event of some of these latents, each once; the others move by
  /// `propose`. A walker whose structure can change gives none. It leaves out a latent on which the
  /// bounds of another's support depend. Groups must not outlive the walker.
  virtual std::vector<std::unique_ptr<Group>> groups(std::span<const LatentId> ids);
  /// Null if there are no gradients. Every support `is_transformable`. θ is in the order given.
  virtual std::unique_ptr<Conditional> conditional(std::span<const LatentId> ids);
  virtual Reach reach(LatentId id) = 0;

  /// The two terms of log γ, the second untempered. They may cost a pass over the model.
  virtual double log_prior() = 0;
  virtual double log_likelihood() = 0;
  virtual double temperature() const = 0;
  virtual void set_temperature(double temperature) = 0;

  /// Keeps the current run's watched sites and return value as a draw. Returns the bytes that all
  /// its draws now hold.
  virtual std::size_t remember() = 0;
  /// Gives `sink` the first `draws` of each of `chains`, which came from one model with one
  /// `watch`: a lane for each draw, chain after chain. It may be called once.
  virtual Returns write_back(std::span<Walker* const> chains, std::size_t draws, Sink& sink) = 0;

  /// Whether it may run on another thread than the one that made it, beside other walkers.
  virtual bool concurrent() const = 0;
  virtual PopulationStats stats() const = 0;
};

}  // namespace worldfork

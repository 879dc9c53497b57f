// How each site gets its value and what it adds to the weight, written once for both engines.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worldfork/trace/selector.hpp"
#include "worldfork/trace/site.hpp"

namespace worldfork {

/// In order of precedence. Observations and factors heed only the first three.
enum class Action : std::uint8_t {
  Intervene,  ///< Take the given value, with density one.
  Predict,    ///< At an observation, draw afresh and add no weight.
  Delegate,   ///< Leave it to the rule's `decider`.
  Constrain,  ///< Take the given value and add its log density.
  /// Take the value whose unconstrained coordinates lead the given array, of the site's shape, and
  /// add its log density and log Jacobian.
  Transform,
  Propose,  ///< Draw from the rule's proposal and add log p - log q, or nothing if symmetric.
  Keep,     ///< Take the given old value, rescored, and add nothing.
  Initial,  ///< Take the given value as a chain's start, and add nothing.
};

struct Decision;

/// Decides samples and observations in a way of its own, as a formula for both engines.
class Decider {
 public:
  virtual ~Decider() = default;
  /// `given` is this run's share of the rule's value. It assumes `parameters_valid`.
  virtual Decision decide(const Site& site, const Expr& given, const Noise& noise) const = 0;
  /// The shape of the decision's `report`, if it makes one.
  virtual std::optional<Shape> report_shape(const Site& /*site*/) const { return {}; }
  /// Whether it draws an observation, missing entries included.
  virtual bool draws() const { return false; }
};

/// What to do at the sites that `where` selects.
struct Rule {
  Selector where;
  Action action = Action::Constrain;
  Array value;            ///< A run-time input: another value never recompiles a graph.
  bool per_lane = false;  ///< Whether the first axis of `value` runs over the population.
  Law proposal;
  bool symmetric = false;
  std::shared_ptr<const Decider> decider;

  /// Whether an observation is drawn, so that its parameters must be valid where data are missing.
  bool draws() const { return action == Action::Predict || (decider && decider->draws()); }
};

class Trace;

/// A kernel's answer. `log_weight` must be log p - log q of `value`.
struct Choice {
  Array value;
  double log_weight = 0;
};
/// Decides a latent that no rule covers, from the run so far; nothing leaves it to its own guide
/// or law. This is the slow general case, and it needs concrete values.
using SiteKernel = std::function<std::optional<Choice>(const Site&, const Trace&, Rng&)>;

/// The runs that lost their weight to an invalid parameter, or to a NaN or +inf weight.
struct Pardons {
  std::size_t count = 0;
  std::string first;  ///< The error that the first would have been.
};

/// Values for the latents of one step that would otherwise be drawn.
struct Pins {
  std::span<const std::pair<Address, Array>> values;
  /// The one lane that takes them, weighted as though it had drawn them. With none, every lane
  /// takes them as constraints.
  std::optional<std::size_t> lane{};
  mutable std::size_t next = 0;  ///< Where `find` looks first.

  /// The value that agrees in all three, or null.
  const Array* find(const Address& address, const Shape& shape, DType dtype) const;
  const Array* find(const Site& site) const {
    return find(site.address, site.shape, site.law.dtype());
  }
};

/// How sites are decided. With no rule, samples are drawn and observations scored.
struct Policy {
  std::vector<Rule> rules;
  SiteKernel kernel;
  double temperature = 1;  ///< The power of every observation and factor.
  /// If not null, a `Numerical` error at a site takes only that run's weight, and is counted here.
  Pardons* pardons = nullptr;
  /// `witness` hears each of these sites before it is decided. A site with concrete values is heard
  /// once for each lane, lane after lane; a recorded one is heard once, as lane 0. It may set the
  /// rules for the site that it hears.
  Selector witnessed;
  std::function<void(const Site&, std::size_t lane)> witness;
  const Pins* pins = nullptr;

  /// The matching rule of highest precedence, or null.
  const Rule* rule_for(const Address& address, SiteKind kind) const;
};

/// How a site got its value.
struct Flags {
  bool observed : 1 = false;
  bool constrained : 1 = false;
  bool kept : 1 = false;
  bool symmetric : 1 = false;
  bool factor : 1 = false;
  bool intervened : 1 = false;
  bool redrawn : 1 = false;  ///< A kept value that lost its support and was drawn again.
};

/// One site's value and its scalar terms.
struct Decision {
  Expr value;
  Expr log_prior = 0.0;       ///< Of a sample, however it got its value.
  Expr log_likelihood = 0.0;  ///< Of an observation or factor, untempered.
  Expr log_proposal = 0.0;    ///< Of a value that was drawn.
  Expr log_weight = 0.0;      ///< What the site adds to the run's importance weight.
  Flags flags;
  std::optional<Expr> report;  ///< Real numbers for sinks, in place of the value.

  /// What a sink is given.
  const Expr& shown() const { return report ? *report : value; }
};

/// Applies `rule`, which may be null. `given` is this run's share of the rule's value. Without
/// `densities`, terms that cancel in the weight are left at zero. Assumes `parameters_valid`.
/// Where `pinned` is true, a sample takes `given` as though it had drawn it.
Decision decide(const Site& site, const Rule* rule, const Expr& given, const Expr& temperature,
                const Noise& noise, bool densities, const Expr* pinned = nullptr);

}  // namespace worldfork

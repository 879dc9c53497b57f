#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "worldfork/core/address.hpp"
#include "worldfork/dist/law.hpp"

namespace worldfork {

/// What a model says at one `sample`, `observe`, `factor` or `deterministic`. Its values are
/// concrete on the worlds engine and symbolic on the graph. The functions below make and check one.
struct Site {
  SiteKind kind = SiteKind::Sample;
  bool barrier = false;
  Address address;
  Location location;
  Law law;       ///< Of a sample or an observation.
  Law proposal;  ///< A sample's own guide, or empty.
  Shape shape;   ///< Of the whole value, event axes included.
  Expr value;    ///< The datum, the log weight or the recorded value. Unset for a sample.
  /// Which events of an observation are scored, when not all are. In `value` the others hold a copy
  /// of a scored event.
  std::optional<Expr> present;
  std::size_t missing = 0;  ///< How many events of an observation are missing.
  /// In a graph, for a site inside a branch on a latent: whether the run comes here. Where it does
  /// not, the site has no value, density or invalid parameter; an observation's `present` and a
  /// factor's `value` say so too. Sites that no run reaches together may share an address.
  std::optional<Expr> reached;

  /// `shape` without the event axes.
  Shape batch_shape() const;
};

/// `batch` excludes the event axes, and defaults to the law's batch shape.
Site sample_site(Address address, Location location, Law law, std::optional<Shape> batch = {},
                 Law proposal = {});
/// NaN marks a missing entry, as does a false `mask`. Refuses a shape that would broadcast the
/// value into more terms than it has, and a fraction under a law of whole numbers.
Site observe_site(Address address, Location location, Law law, const Expr& value,
                  const std::optional<Expr>& mask = {}, bool barrier = true);
/// An array of log weights is summed.
Site factor_site(Address address, Location location, const Expr& log_weight, bool barrier = false);
Site deterministic_site(Address address, Location location, const Expr& value);

/// The site's log density at `value`, summed over its scored events; for a factor, `value` itself.
Expr log_density(const Site& site, const Expr& value);
/// Whether the parameters of the law and the proposal are valid at every scored event.
Expr parameters_valid(const Site& site);
/// The site with `change` applied to every value in it. A sample's `value` is left unset.
Site map(const Site& site, const std::function<Expr(const Expr&)>& change);

/// "site ('y', 3) at model.py:12", to begin a message.
std::string describe(const Address& address, const Location& location);
/// That, with the law and the value.
std::string describe(const Site& site);
/// Throws the `Numerical` error for a concrete site with invalid parameters.
void check_parameters(const Site& site);
/// Throws the `Numerical` error if a concrete site's weight is NaN or +inf.
void check_weight(const Site& site, double log_weight);

/// What a running model talks to: forward simulation, a recorder, or a particle.
class Interpreter {
 public:
  virtual ~Interpreter() = default;
  /// The site's value. Only a sample's is used.
  virtual Expr visit(Site site) = 0;
  /// The last part of a structural address: how many sites of this run have had `place` before it.
  virtual std::int64_t occurrence(const Address& place) { return occurrences_[place]++; }

 private:
  std::unordered_map<Address, std::int64_t> occurrences_;
};

}  // namespace worldfork

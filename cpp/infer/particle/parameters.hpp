// The samples that a method pins, and their unconstrained coordinates.
#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "infer/particle/path.hpp"

namespace worldfork::particle {

/// A value for each parameter, in the order in which they were first heard.
using Values = std::vector<Array>;

/// It learns the parameters from the sites that runs reach. A bound that depends on a latent counts
/// as infinite, and the prior then rejects what lies beyond it. A whole number is the floor of a
/// real coordinate, whose fraction is uniform under the target.
class Parameters {
 public:
  /// Runs take `policy`, which must leave these samples free.
  Parameters(const Selector& selector, const Policy& policy);

  const Selector& selector() const { return selector_; }
  std::size_t count() const { return all_.size(); }
  std::size_t index_of(const Address& address) const { return indices_.at(address); }
  void hear(const Site& site);
  /// Refuses a name that matched nothing, and from now on any further parameter.
  void close();
  /// Adds a run of these values, and the bounds that runs have shown.
  void save(const Values& values, ChainState& state) const;
  /// Takes the saved order and bounds, once it has heard every parameter.
  void restore(const ChainState& state);

  /// Refuses a run that lacks one.
  Values values_in(const Path& path) const;
  /// Adds the rules that constrain every parameter.
  void pin(const Values& values, Policy& policy) const;
  /// Adds those for the parameters that cannot be drawn, at random. Returns their number.
  std::size_t pin_improper(Rng& rng, Policy& policy) const;

  /// Not all finite if a value lies on its bound.
  std::vector<double> locate(const Values& values, Rng& rng) const;
  struct Proposal {
    std::vector<double> theta;
    Values values;
    double log_jacobians;  ///< Its share of the log Metropolis-Hastings ratio.
  };
  /// `step` is a symmetric proposal in the coordinates.
  Proposal propose(const Values& from, Rng& rng,
                   const std::function<std::vector<double>(std::vector<double>)>& step) const;

 private:
  struct Point {
    Values values;
    double log_jacobian = 0;
  };
  Point place(std::span<const double> theta) const;

  struct Parameter {
    Address address;
    Location location;
    Selector where;
    Shape shape;
    Support support;  // of the real value, if it is whole
    bool whole;
    bool improper;
    bool recorded;  // its law is symbolic, and so will never be another
  };

  void add(const Site& site);
  [[noreturn]] static void refuse_unreached(const Address& address, const Location& location);

  Mentions mentions_;
  Selector selector_, tracked_;
  const Policy& policy_;
  std::vector<Parameter> all_;
  std::unordered_map<Address, std::size_t> indices_;
  bool closed_ = false;
};

/// If very few of many proposals were accepted.
void warn_of_rejections(Posterior& posterior, double accepted, double proposed);
/// Adds the count `invalid`, and one warning.
void report_pardons(Posterior& posterior, const Pardons& pardons);

}  // namespace worldfork::particle

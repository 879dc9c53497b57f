// The outer level of SMC² (Chopin, Jacob and Papaspiliopoulos 2013): the weights, the resampling
// and the PMMH moves of the parameter particles. Whoever runs their filters, on all the data or a
// push at a time, calls `start`, and then `refresh` before and `reweigh` after each stage.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "infer/particle/prefix.hpp"
#include "infer/particle/walk.hpp"
#include "worldfork/infer/smc2.hpp"

namespace worldfork::particle {

/// Values for each parameter particle; nothing for one that has none.
using Thetas = std::vector<std::optional<Values>>;

/// A filter for each parameter particle.
class Filters {
 public:
  using Judge = std::function<bool(std::size_t index, double log_evidence)>;

  virtual ~Filters() = default;
  /// Filter `i` becomes an independent copy of filter `ancestors[i]`. They are in increasing order.
  virtual void select(std::span<const Lane> ancestors, Key key) = 0;
  /// Runs a new filter over the data so far for each proposal, under `Nested::filter` with those
  /// values pinned. It takes the old one's place if `judge`, asked in order, says so.
  virtual void challenge(const Thetas& proposals, Key key, const Judge& judge) = 0;
};

class Nested {
 public:
  struct State {
    Thetas values;
    std::vector<double> log_evidences;  ///< Of the values and the data so far.
    std::vector<double> log_weights;
    double log_normaliser = 0;
    std::size_t stages = 0;
    std::size_t moves_due = 0;
    std::vector<double> effective_sizes, resampled;  ///< By stage, once it is refreshed.
    double proposed = 0, accepted = 0;
    std::optional<Walk> walk;
    Pardons pardons;
  };

  /// Checks the options, and draws the parameters. `model` must run at least as far as those.
  Nested(const Model& model, const Smc2Options& options, SmcOptions filter, Key key,
         Monitor& monitor);
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;

  /// The options of each filter, whose first advance `prefix` must enclose.
  const SmcOptions& filter() const { return filter_; }
  Prefix& prefix() { return prefix_; }
  const Parameters& parameters() const { return parameters_; }
  /// In the order of `Values`.
  const std::vector<Address>& names() const { return names_; }

  void start(Filters& filters);
  /// Resamples and moves, if the weights call for it. After an error, another call goes on.
  void refresh(Filters& filters);
  /// Takes each filter's estimate after a further stage. Some must be positive.
  void reweigh(std::span<const double> log_evidences);
  /// The error for when no filter has weight. `last_zero` is where one last lost it, or empty.
  [[noreturn]] void refuse_extinct(std::string last_zero) const;

  double log_evidence() const;
  /// A draw for each parameter particle. `draw(index, chance, like)` gives a run of its filter.
  Posterior result(const std::function<Path(std::size_t, Chance&, const Path*)>& draw,
                   const SmcOptions& kept) const;

  const State& state() const { return state_; }
  /// In place of `start`.
  void resume(State state);

 private:
  std::unique_ptr<Population> populate(std::size_t size, Key key) const;
  void draw_parameters();
  double log_proposal(const Values& values, Key key);
  Chance chance_for(std::uint64_t purpose) const;
  void exponentiate();
  double effective_size() const { return sums_.effective_size(); }
  Walk fitted_walk(Rng& rng) const;
  void resample(Filters& filters);
  void move(Filters& filters);

  const Model& model_;
  Smc2Options options_;
  SmcOptions filter_;
  Key key_;
  Monitor& monitor_;
  Parameters parameters_;
  Prefix prefix_;
  std::vector<Address> names_;
  std::string last_zero_;  // among the first draws

  State state_;
  std::vector<double> weights_;
  WeightSums sums_{};
};

}  // namespace worldfork::particle

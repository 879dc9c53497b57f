#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "worldfork/infer/chain_state.hpp"
#include "worldfork/infer/draws.hpp"
#include "worldfork/infer/filtered.hpp"

namespace worldfork {

/// What every inference method returns. Summaries are weighted, and with no name they are of the
/// model's return value. `draws` has their forms for arrays and families.
struct Posterior {
  std::string method;
  std::string engine;
  Draws draws;
  Returns returns;
  std::size_t chains = 0;  ///< Whose draws lie one chain after another; zero for particles.
  std::optional<double> evidence_estimate;  ///< As a logarithm.
  std::optional<Filtered> filtered;
  std::map<std::string, Array> stats;
  std::map<std::string, Array> draw_stats;  ///< With an entry for each draw.
  std::vector<std::string> warnings;
  /// One for each chain, to be given as `resume`; none if the chains cannot go on.
  std::vector<ChainState> chain_states;

  std::size_t size() const { return draws.size(); }
  /// They sum to one.
  std::span<const double> weights() const { return draws.weights(); }
  /// An error where the method gives none.
  double log_evidence() const;

  /// Draws first.
  Array operator[](const Address& name) const { return draws.values(name).values; }
  double mean(const Address& name) const { return draws.mean(name).item(); }
  double sd(const Address& name) const { return draws.sd(name).item(); }
  double quantile(const Address& name, double q) const {
    return draws.quantiles(name, {&q, 1}).item();
  }
  double mean() const;
  double sd() const;
  double quantile(double q) const;

  /// What one run of a function model returned.
  template <class Result>
  const Result& returned(std::size_t draw) const {
    return std::any_cast<const Result&>(returns.objects.at(draw));
  }
};

}  // namespace worldfork

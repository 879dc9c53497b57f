#pragma once

#include <vector>

#include "worldfork/expr/array.hpp"

namespace worldfork {

/// How well Markov chains have mixed, for one scalar. Every figure is NaN if the scalar is
/// constant or is not finite in some draw, or if a chain has fewer than eight draws.
struct Convergence {
  double mcse_mean;  ///< The Monte Carlo error of the mean.
  double mcse_sd;    ///< And that of the standard deviation.
  double ess_bulk;   ///< The effective sample size of the ranks.
  double ess_tail;   ///< The lesser of those of the 5% and 95% quantiles.
  double r_hat;      ///< The rank-normalised split R-hat: the larger of location and spread.
};

/// For each entry of `values`, whose first axis holds one chain after another.
std::vector<Convergence> convergence(const Array& values, std::size_t chains);

}  // namespace worldfork

// What one filter's family tree says of its error.
//
// The error of the log evidence is close to the sum, over resamplings and lanes, of each normalised
// weight less 1/N. Relatives' terms are correlated and others' hardly are, so the variance is the
// sum of the squared totals of separate families (Chan and Lai 2013). Families die out, so they are
// founded anew once few are left, which leaves out the covariance across that moment (compare
// Olsson and Douc 2019). Ancestors come in order, so a family is a range of lanes.
#pragma once

#include <span>
#include <vector>

#include "worldfork/trace/population.hpp"

namespace worldfork {

class Genealogy {
 public:
  explicit Genealogy(std::size_t lanes, Executor* executor = nullptr);

  /// At a resampling. `ends` counts each lane's offspring and those of the lanes before it.
  void resample(std::span<const double> weights, double total, std::span<const Lane> ends);

  /// Of the log evidence, given the weights since the last resampling. NaN for one lane.
  double standard_error(std::span<const double> weights, double total) const;
  /// How many of the first lanes have a descendant with weight.
  std::size_t founders(std::span<const double> weights) const;

 private:
  void found_families();
  void add_errors(std::span<const double> weights, double total);
  double open_variance() const;

  std::size_t lanes_;
  Executor* executor_;
  std::vector<Lane> founder_ends_;  // of each first lane's descendants; empty until a resampling
  std::vector<Lane> family_ends_;
  std::vector<double> errors_, masses_;  // by family
  double overlap_ = 0;                   // the chance that two lanes are of one family
  double closed_variance_ = 0;
};

}  // namespace worldfork

// Summaries of weighted values. Entries of zero weight are ignored, whatever their value, and with
// no weight at all every summary is NaN.
#pragma once

#include <span>

namespace worldfork {

/// A mean and a standard deviation.
struct Moments {
  double mean;
  double sd;
};
Moments weighted_moments(std::span<const double> values, std::span<const double> weights);

/// For each level, the least value at which the cumulative weight reaches it.
void weighted_quantiles(std::span<const double> values, std::span<const double> weights,
                        std::span<const double> levels, std::span<double> result);

}  // namespace worldfork

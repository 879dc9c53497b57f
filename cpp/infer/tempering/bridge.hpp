#pragma once

#include <span>

namespace worldfork::tempering {

struct Estimate {
  double value;
  double standard_error;  ///< NaN if it cannot be told.
};

/// The log normaliser of a target γ, from log γ - log q at equally many draws from γ and from a
/// normalised q. Correlated draws lie side by side. The search starts at `guess`.
Estimate bridge(std::span<const double> at_target, std::span<const double> at_proposal,
                double guess);

}  // namespace worldfork::tempering

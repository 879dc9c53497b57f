// Moments of a scalar law that has no formula for them.
#pragma once

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// A continuous law integrates its quantile function. A discrete one sums its masses, and needs
/// concrete parameters.
Expr numerical_mean(const Law& law);
Expr numerical_variance(const Law& law);

}  // namespace worldfork

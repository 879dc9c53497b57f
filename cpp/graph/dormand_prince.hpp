#pragma once

#include <functional>
#include <span>

#include "worldfork/graph/odeint.hpp"

namespace worldfork {

using OdeSystem = std::function<void(std::span<const double> y, double t, std::span<double> slope)>;

/// Fills one row of `rows` for each time, with NaN from where the solver fails. Returns the number
/// of rows that it reached.
std::size_t dormand_prince(const OdeSystem& system, std::span<const double> initial,
                           std::span<const double> times, const OdeOptions& options,
                           std::span<double> rows);

}  // namespace worldfork

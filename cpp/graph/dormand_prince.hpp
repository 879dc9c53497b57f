#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "worldfork/graph/odeint.hpp"

namespace worldfork {

using OdeSystem = std::function<void(std::span<const double> y, double t, std::span<double> slope)>;

/// The steps that a solve accepted.
struct Trajectory {
  /// The time and then the state at which the slope was taken: once at the start, and then for the
  /// six further stages of each step. The last stage of a step is the first of the next.
  std::vector<double> points;
  std::vector<double> steps;  ///< The length of each.

  /// The numbers that `write` needs for so many steps of a state of `size`.
  static std::size_t room(std::size_t steps, std::size_t size);
  /// Writes it as plain numbers, if they fit.
  void write(std::span<double> numbers) const;
  /// False if they hold no step.
  bool read(std::span<const double> numbers, std::size_t size);
};

/// What is known of a system's use of the time. One that uses it may change for a short while, so
/// its steps end at each of `times`. Other steps may be longer, and are interpolated.
enum class TimeUse : std::uint8_t { None, Unknown, Some };

/// Fills one row of `rows` for each time, with NaN from where the solver fails. Returns the number
/// of rows that it reached.
std::size_t dormand_prince(const OdeSystem& system, TimeUse time_use,
                           std::span<const double> initial, std::span<const double> times,
                           const OdeOptions& options, std::span<double> rows,
                           Trajectory* trajectory = nullptr);

/// How much of each slope, times the step, is in the point of each stage and in the estimate of the
/// error. The last point is the end of the step.
struct ButcherTableau {
  std::vector<std::vector<double>> stages;
  std::vector<double> error;
};
ButcherTableau dormand_prince_tableau();

/// Sets `by_state` to the derivative of `weights` · slope by the state `y`.
using OdeTranspose =
    std::function<void(std::span<const double> y, double t, std::span<const double> weights,
                       std::span<double> by_state)>;

/// The derivative of `weights` · rows by the initial state, through the steps of a solve that
/// reached all of `times`. `transpose` is called once for each point, with the slope's adjoint.
std::vector<double> dormand_prince_adjoint(const OdeTranspose& transpose,
                                           const Trajectory& trajectory,
                                           std::span<const double> times,
                                           std::span<const double> weights);

}  // namespace worldfork

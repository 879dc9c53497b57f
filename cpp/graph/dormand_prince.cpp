// The adaptive Runge-Kutta 5(4) pair of Dormand and Prince (1980), with dense output, from
// Boost.Odeint.
#include "graph/dormand_prince.hpp"

#include <algorithm>
#include <boost/numeric/odeint/stepper/controlled_runge_kutta.hpp>
#include <boost/numeric/odeint/stepper/dense_output_runge_kutta.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <vector>

namespace worldfork {
namespace {

namespace ode = boost::numeric::odeint;
using State = std::vector<double>;
using Controlled = ode::controlled_runge_kutta<ode::runge_kutta_dopri5<State>>;

/// Stands for a slope that is not finite: Boost would accept a step whose error is NaN.
constexpr double kSteep = 1e100;
constexpr double kFirstStep = 1e-3;  // as a share of the first interval

bool all_finite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double x) { return std::isfinite(x); });
}

}  // namespace

std::size_t dormand_prince(const OdeSystem& system, std::span<const double> initial,
                           std::span<const double> times, const OdeOptions& options,
                           std::span<double> rows) {
  std::ranges::fill(rows, kNaN);
  if (!all_finite(initial) || !all_finite(times) || !std::ranges::is_sorted(times)) return 0;
  State y(initial.begin(), initial.end());
  std::size_t row = 0;
  const auto emit = [&] { std::ranges::copy(y, rows.begin() + row++ * y.size()); };
  while (row < times.size() && times[row] == times[0]) emit();
  if (row == times.size()) return row;

  State slope(y.size());
  system(y, times[0], slope);
  if (!all_finite(slope)) return row;
  const auto guarded = [&](const State& at, State& result, double t) {
    system(at, t, result);
    for (double& x : result) x = std::isfinite(x) ? x : kSteep;
  };

  ode::dense_output_runge_kutta<Controlled> stepper{
      Controlled(Controlled::error_checker_type(options.atol, options.rtol))};
  stepper.initialize(y, times[0], kFirstStep * (times[row] - times[0]));
  for (std::size_t steps = 0; row < times.size() && steps < options.max_steps; ++steps) {
    const double start = stepper.current_time();
    // The equation may have no solution past the last time.
    const double left = std::nextafter(times.back() - start, kInfinity);
    if (stepper.current_time_step() > left)
      stepper.initialize(y = stepper.current_state(), start, left);
    try {
      stepper.do_step(guarded);
    } catch (const ode::step_adjustment_error&) {
      break;
    }
    if (stepper.current_time() == start || !all_finite(stepper.current_state())) break;
    while (row < times.size() && times[row] <= stepper.current_time()) {
      stepper.calc_state(times[row], y);
      emit();
    }
  }
  return row;
}

}  // namespace worldfork

// The adaptive Runge-Kutta 5(4) pair of Dormand and Prince (1980), with dense output, from
// Boost.Odeint, and its discrete adjoint (Sanz-Serna 2016) with the step sizes held fixed.
#include "graph/dormand_prince.hpp"

#include <algorithm>
#include <array>
#include <boost/numeric/odeint/stepper/controlled_runge_kutta.hpp>
#include <boost/numeric/odeint/stepper/dense_output_runge_kutta.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <numeric>
#include <vector>

namespace worldfork {
namespace {

namespace ode = boost::numeric::odeint;
using State = std::vector<double>;
using Controlled = ode::controlled_runge_kutta<ode::runge_kutta_dopri5<State>>;

/// Stands for a slope that is not finite: Boost would accept a step whose error is NaN.
constexpr double kSteep = 1e100;
constexpr double kShortestFirstStep = 1e-3, kLongestFirstStep = 0.1;  // of the first interval

bool all_finite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double x) { return std::isfinite(x); });
}

/// A step whose error would be tolerable if the state changed exponentially at its present rate.
double first_step(const State& y, const State& slope, double interval, const OdeOptions& options) {
  double rate = 0;
  for (std::size_t i = 0; i < y.size(); ++i)
    rate = std::max(rate, std::abs(slope[i]) / (std::abs(y[i]) + options.atol));
  const double step = rate > 0 ? std::pow(options.rtol, 0.2) / rate : 0;
  return std::clamp(step, kShortestFirstStep * interval, kLongestFirstStep * interval);
}

/// Whether the slope at `y` differs between `end` and the middle of an interval that the step from
/// `start` to there has passed.
bool uses_time(const OdeSystem& system, const State& y, double start, double end,
               std::span<const double> times) {
  State at_end, within;
  for (std::size_t k = 1; k < times.size(); ++k) {
    const double middle = std::midpoint(times[k - 1], times[k]);
    if (middle > end) break;
    if (middle <= start) continue;
    if (at_end.empty()) system(y, end, at_end = within = y);
    system(y, middle, within);
    if (within != at_end) return true;
  }
  return false;
}

constexpr std::size_t kUsualSteps = 32;
constexpr std::size_t kStages = 7;
using Weights = std::array<double, kStages>;

/// The method's coefficients, read from a step of length 1 whose slopes are the unit vectors.
class Tableau {
 public:
  Tableau() {
    std::size_t stage = 0;
    const auto unit = [&](const Weights& at, Weights& slope, double) {
      stages_[++stage] = at;
      slope = {};
      slope[stage] = 1;
    };
    stepper_.do_step(unit, stages_[0], Weights{1}, 0.0, end_, last_slope_, 1.0, error_);
  }

  /// How much of each slope is in the point of a stage.
  const Weights& stage(std::size_t number) const { return stages_[number]; }
  const Weights& error() const { return error_; }
  /// And in the solution, after this share of the step.
  Weights within(double share) const {
    Weights result{};
    stepper_.calc_state(share, result, stages_[0], Weights{1}, 0.0, end_, last_slope_, 1.0);
    return result;
  }

 private:
  ode::runge_kutta_dopri5<Weights> stepper_;
  std::array<Weights, kStages> stages_{};
  Weights end_{}, last_slope_{}, error_{};
};

}  // namespace

ButcherTableau dormand_prince_tableau() {
  const Tableau tableau;
  ButcherTableau result{{}, {tableau.error().begin(), tableau.error().end()}};
  for (std::size_t stage = 0; stage < kStages; ++stage)
    result.stages.emplace_back(tableau.stage(stage).begin(), tableau.stage(stage).end());
  return result;
}

std::size_t Trajectory::room(std::size_t steps, std::size_t size) {
  return 1 + steps + (1 + steps * (kStages - 1)) * (size + 1);
}

void Trajectory::write(std::span<double> numbers) const {
  const bool fits = 1 + steps.size() + points.size() <= numbers.size();
  numbers[0] = fits ? static_cast<double>(steps.size()) : 0;
  if (fits) std::ranges::copy(points, std::ranges::copy(steps, numbers.begin() + 1).out);
}

bool Trajectory::read(std::span<const double> numbers, std::size_t size) {
  if (numbers.empty() || numbers[0] == 0) return false;
  const auto count = static_cast<std::size_t>(numbers[0]);
  const double* const first = numbers.data();
  steps.assign(first + 1, first + 1 + count);
  points.assign(first + 1 + count, first + room(count, size));
  return true;
}

std::size_t dormand_prince(const OdeSystem& system, TimeUse time_use,
                           std::span<const double> initial, std::span<const double> times,
                           const OdeOptions& options, std::span<double> rows,
                           Trajectory* trajectory) {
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
  const std::size_t stride = y.size() + 1;
  std::size_t calls = 0;  // in this step, with those of the attempts that were rejected
  bool fresh = true;      // whether the step takes its first slope again
  const auto note = [&](const State& at, double t, std::size_t point) {
    std::vector<double>& points = trajectory->points;
    if (points.size() < (point + 1) * stride) points.resize((point + kStages) * stride);
    points[point * stride] = t;
    for (std::size_t i = 0; i < at.size(); ++i) points[point * stride + 1 + i] = at[i];
  };
  if (trajectory) {
    trajectory->points.reserve(Trajectory::room(kUsualSteps, y.size()));
    trajectory->steps.reserve(kUsualSteps);
    note(y, times[0], 0);
  }
  const auto guarded = [&](const State& at, State& result, double t) {
    system(at, t, result);
    if (trajectory && (calls > 0 || !fresh))
      note(at, t, 1 + (kStages - 1) * trajectory->steps.size() + (calls - fresh) % (kStages - 1));
    ++calls;
    for (double& x : result) x = std::isfinite(x) ? x : kSteep;
  };

  ode::dense_output_runge_kutta<Controlled> stepper{
      Controlled(Controlled::error_checker_type(options.atol, options.rtol))};
  stepper.initialize(y, times[0], first_step(y, slope, times[row] - times[0], options));
  std::size_t stops = 0;  // steps that were cut short for one of `times`
  for (std::size_t steps = 0; row < times.size() && steps < options.max_steps + stops; ++steps) {
    const double start = stepper.current_time();
    // The equation may have no solution past the last time.
    const double goal = time_use == TimeUse::Some ? times[row] : times.back();
    const double left = std::nextafter(goal - start, kInfinity);
    const bool shortened = stepper.current_time_step() > left;
    if (shortened) stepper.initialize(y = stepper.current_state(), start, left);
    stops += shortened && goal < times.back() ? 1 : 0;
    fresh = steps == 0 || shortened;
    calls = 0;
    try {
      stepper.do_step(guarded);
    } catch (const ode::step_adjustment_error&) {
      break;
    }
    if (stepper.current_time() == start || !all_finite(stepper.current_state())) break;
    if (time_use == TimeUse::Unknown && uses_time(system, stepper.current_state(), start,
                                                  stepper.current_time(), times.subspan(row - 1))) {
      if (trajectory) *trajectory = {};
      return dormand_prince(system, TimeUse::Some, initial, times, options, rows, trajectory);
    }
    if (trajectory) trajectory->steps.push_back(stepper.current_time() - start);
    while (row < times.size() && times[row] <= stepper.current_time()) {
      stepper.calc_state(times[row], y);
      emit();
    }
  }
  return row;
}

std::vector<double> dormand_prince_adjoint(const OdeTranspose& transpose,
                                           const Trajectory& trajectory,
                                           std::span<const double> times,
                                           std::span<const double> weights) {
  static const Tableau tableau;
  const std::size_t n = weights.size() / times.size();
  std::vector<double> total(n), by_point(n), by_slopes(kStages * n);
  const auto slope = [&](std::size_t stage) { return std::span(by_slopes).subspan(stage * n, n); };
  // Passes on the adjoint of a point that is the step's start plus `step` Σ shares[j] slope[j].
  const auto pass_on = [&](const double* adjoint, double step, const Weights& shares,
                           std::size_t count) {
    for (std::size_t i = 0; i < n; ++i) {
      const double scaled = step * adjoint[i];
      for (std::size_t j = 0; j < count; ++j) by_slopes[j * n + i] += shares[j] * scaled;
      total[i] += adjoint[i];
    }
  };
  const auto pull = [&](std::size_t point, std::size_t stage) {
    const double* at = &trajectory.points[point * (n + 1)];
    transpose({at + 1, n}, at[0], slope(stage), by_point);
  };

  std::size_t row = times.size();
  for (std::size_t number = trajectory.steps.size(); number-- > 0;) {
    const std::size_t first = number * (kStages - 1);
    const double start = trajectory.points[first * (n + 1)], step = trajectory.steps[number];
    std::ranges::copy(slope(0), slope(kStages - 1).begin());
    std::fill_n(by_slopes.begin(), (kStages - 1) * n, 0.0);
    by_point.swap(total);
    std::ranges::fill(total, 0.0);
    pass_on(by_point.data(), step, tableau.stage(kStages - 1), kStages - 1);
    for (; times[row - 1] > start; --row) {
      pass_on(&weights[(row - 1) * n], step, tableau.within((times[row - 1] - start) / step),
              kStages);
    }
    for (std::size_t stage = kStages - 1; stage > 0; --stage) {
      pull(first + stage, stage);
      pass_on(by_point.data(), step, tableau.stage(stage), stage);
    }
  }
  if (!trajectory.steps.empty()) {
    pull(0, 0);
    pass_on(by_point.data(), 0, {}, 0);
  }
  while (row > 0) pass_on(&weights[--row * n], 0, {}, 0);
  return total;
}

}  // namespace worldfork

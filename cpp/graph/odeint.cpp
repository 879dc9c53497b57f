// Gradients are by the adjoint of the solver's own steps, whose cost does not grow with the number
// of parameters. Where a part of the state hardly moves, as at an equilibrium, those steps may be
// too long for its derivatives. They are then by forward sensitivities: with S = dy/d(p, y0),
// S' = (df/dy) S + (df/dp, 0) is solved beside y, under the same error control.
#include "worldfork/graph/odeint.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/closure.hpp"
#include "graph/derivative.hpp"
#include "graph/dormand_prince.hpp"
#include "graph/flat.hpp"
#include "graph/notes.hpp"
#include "graph/ode_function.hpp"
#include "graph/small_routine.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

/// A solve that takes more steps than these, or more room, is made again for its gradient.
constexpr std::size_t kNotedSteps = 128, kMostNotes = 1 << 15;

/// The slope, then for each of its elements the derivatives by the state and the parameters.
Formula with_jacobian(const Formula& slope) {
  // The time follows the state, which has as many parts as the slope.
  std::vector<Expr> variables = slope.inputs;
  variables.erase(variables.begin() + std::ssize(slope.outputs));
  Formula result = slope;
  for (const Expr& part : slope.outputs) {
    for (std::size_t i = 0; i < part.size(); ++i) {
      const Expr seed = (Expr(Array::range(part.size())) == i).reshaped(part.shape());
      const std::vector<Expr> row = pull_back(part, seed.as(DType::Real), variables);
      result.outputs.insert(result.outputs.end(), row.begin(), row.end());
    }
  }
  return result;
}

/// With weights on the slope as further inputs: the derivatives of their product with it, by the
/// state and the parameters.
Formula transposed(const Formula& slope) {
  std::vector<Expr> variables = slope.inputs;
  variables.erase(variables.begin() + std::ssize(slope.outputs));
  Formula result{slope.inputs, {}};
  Expr product = 0.0;
  for (const Expr& part : slope.outputs) {
    result.inputs.push_back(Expr::input(slope.inputs.front().tape(), part.shape(), DType::Real));
    product = flat::plus(product, sum(result.inputs.back() * part));
  }
  result.outputs = pull_back(product, 1.0, variables);
  return result;
}

/// A slope that reads the time is left to the solver to judge, as a plain function is.
TimeUse time_use_of(const Formula& slope) {
  const Expr& time = slope.inputs[slope.outputs.size()];
  const Tape& tape = *time.tape();
  const auto is_time = [&](const Expr& x) { return !x.is_concrete() && x.node() == time.node(); };
  bool read = std::ranges::any_of(slope.outputs, is_time);
  for (NodeId node = 0; node < tape.size(); ++node)
    read |= std::ranges::count(tape.operands(node), time.node()) > 0;
  return read ? TimeUse::Unknown : TimeUse::None;
}

class Solution final : public OdeFunction, public TakesNotes {
 public:
  Solution(const Formula& slope, const OdeOptions& options)
      : formula_(slope),
        slope_(slope),
        jacobian_(with_jacobian(slope)),
        transpose_(transposed(slope)),
        options_(options),
        time_use_(time_use_of(slope)),
        concurrent_(is_concurrent(*slope.inputs.front().tape())) {}

  std::string_view name() const override { return "odeint"; }
  bool concurrent() const override { return concurrent_; }
  const Formula& slope() const override { return formula_; }
  const OdeOptions& options() const override { return options_; }

  void evaluate(Operands operands, std::span<double> result) const override {
    const std::size_t size = operands[0].size() * operands[1].size();
    const std::span<double> notes = result.subspan(size);
    Trajectory trajectory;
    const std::size_t reached =
        solve(operands, operands[1], result.first(size), notes.empty() ? nullptr : &trajectory);
    if (!notes.empty()) (reached == operands[1].size() ? trajectory : Trajectory()).write(notes);
  }

  std::size_t room_for_notes(std::size_t first_operand_size) const override {
    return std::min(Trajectory::room(kNotedSteps, first_operand_size), kMostNotes);
  }

  void pull_back(Operands operands, std::span<const double> result,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override {
    const std::size_t n = operands[0].size();
    const std::span<const double> times = operands[1];
    // Rows that nothing uses need no sensitivities, and may be NaN.
    std::size_t rows = times.size();
    const auto is_zero = [](double x) { return x == 0; };
    while (rows > 0 && std::ranges::all_of(result_adjoint.subspan((rows - 1) * n, n), is_zero))
      --rows;
    if (rows == 0) return;

    const bool by_initial = !adjoints[0].empty() || !adjoints[1].empty();
    const std::vector<double> total =
        moves(result.first(rows * n), n)
            ? adjoint(operands, rows, result_adjoint, result.subspan(times.size() * n))
            : weighted_sensitivities(operands, rows, by_initial, result_adjoint);
    const double* next = total.data();
    for (std::size_t k = 2; k < operands.size(); ++k) {
      for (std::size_t i = 0; i < adjoints[k].size(); ++i) adjoints[k][i] += next[i];
      next += operands[k].size();
    }
    for (std::size_t i = 0; i < adjoints[0].size(); ++i) adjoints[0][i] += next[i];
    if (adjoints[1].empty()) return;

    SmallRoutine routine = with_parameters(slope_, operands);
    const std::span<double> inputs = routine.inputs();
    for (std::size_t row = 0; row < rows; ++row) {
      std::ranges::copy(result.subspan(row * n, n), inputs.begin());
      inputs[n] = times[row];
      const std::span<const double> slope = routine.run();
      adjoints[1][row] +=
          std::inner_product(slope.begin(), slope.end(), &result_adjoint[row * n], 0.0);
      // Starting later is starting from a state that is behind by the slope.
      if (row == 0) adjoints[1][0] -= std::inner_product(slope.begin(), slope.end(), next, 0.0);
    }
  }

 private:
  static SmallRoutine with_parameters(SmallRoutine routine, Operands operands) {
    auto next = routine.inputs().subspan(operands[0].size() + 1).begin();
    for (const auto parameter : operands.subspan(2)) next = std::ranges::copy(parameter, next).out;
    return routine;
  }

  std::size_t solve(Operands operands, std::span<const double> times, std::span<double> rows,
                    Trajectory* trajectory) const {
    SmallRoutine routine = with_parameters(slope_, operands);
    const std::span<double> inputs = routine.inputs();
    const auto system = [&](std::span<const double> y, double t, std::span<double> out) {
      for (std::size_t i = 0; i < y.size(); ++i) inputs[i] = y[i];
      inputs[y.size()] = t;
      const std::span<const double> slope = routine.run();
      for (std::size_t i = 0; i < y.size(); ++i) out[i] = slope[i];
    };
    return dormand_prince(system, time_use_, operands[0], times, options_, rows, trajectory);
  }

  /// Whether each of the `n` parts of the state changes by far more than the error it is allowed.
  bool moves(std::span<const double> rows, std::size_t n) const {
    for (std::size_t i = 0; i < n; ++i) {
      double change = 0;
      for (std::size_t e = i; e < rows.size(); e += n)
        change = std::max(change, abs(rows[e] - rows[i]));
      if (!(change * sqrt(options_.rtol) > options_.atol + options_.rtol * abs(rows[i])))
        return false;
    }
    return true;
  }

  /// The derivative of sum(weights * y) by the parameters, then by the initial state.
  std::vector<double> adjoint(Operands operands, std::size_t rows, std::span<const double> weights,
                              std::span<const double> notes) const {
    SmallRoutine routine = with_parameters(transpose_, operands);
    const std::span<double> inputs = routine.inputs();
    const std::size_t n = operands[0].size(), p = inputs.size() - 2 * n - 1;
    const std::span<const double> times = operands[1].first(rows);
    Trajectory trajectory;
    if (rows < operands[1].size() || !trajectory.read(notes, n)) {
      std::vector<double> path(rows * n);
      if (solve(operands, times, path, &trajectory) < rows) return std::vector(p + n, kNaN);
    }

    std::vector<double> total(p);
    const auto transpose = [&](std::span<const double> y, double t, std::span<const double> seed,
                               std::span<double> by_state) {
      for (std::size_t i = 0; i < n; ++i) inputs[i] = y[i], inputs[n + 1 + p + i] = seed[i];
      inputs[n] = t;
      const std::span<const double> outputs = routine.run();
      for (std::size_t i = 0; i < n; ++i) by_state[i] = outputs[i];
      for (std::size_t j = 0; j < p; ++j) total[j] += outputs[n + j];
    };
    const std::vector<double> by_initial =
        dormand_prince_adjoint(transpose, trajectory, times, weights.first(rows * n));
    total.insert(total.end(), by_initial.begin(), by_initial.end());
    return total;
  }

  /// The same by forward sensitivities, and by the initial state only if asked.
  std::vector<double> weighted_sensitivities(Operands operands, std::size_t rows, bool by_initial,
                                             std::span<const double> weights) const {
    SmallRoutine routine = with_parameters(jacobian_, operands);
    const std::span<double> inputs = routine.inputs();
    const std::size_t n = operands[0].size();
    const std::size_t p = inputs.size() - n - 1;
    const std::size_t columns = p + (by_initial ? n : 0);
    const auto system = [&](std::span<const double> state, double t, std::span<double> out) {
      for (std::size_t i = 0; i < n; ++i) inputs[i] = state[i];
      inputs[n] = t;
      const std::span<const double> outputs = routine.run();
      for (std::size_t i = 0; i < n; ++i) {
        out[i] = outputs[i];
        const double* partials = &outputs[n + i * (n + p)];
        for (std::size_t j = 0; j < columns; ++j) {
          double rate = j < p ? partials[n + j] : 0;
          for (std::size_t k = 0; k < n; ++k) rate += partials[k] * state[n + k * columns + j];
          out[n + i * columns + j] = rate;
        }
      }
    };

    std::vector<double> start(n + n * columns);
    std::ranges::copy(operands[0], start.begin());
    for (std::size_t i = 0; by_initial && i < n; ++i) start[n + i * columns + p + i] = 1;
    std::vector<double> path(rows * start.size());
    dormand_prince(system, time_use_, start, operands[1].first(rows), options_, path);

    std::vector<double> total(columns);
    for (std::size_t e = 0; e < rows * n; ++e) {
      const double* row = path.data() + e / n * start.size() + n + e % n * columns;
      for (std::size_t j = 0; j < columns; ++j) total[j] += weights[e] * row[j];
    }
    return total;
  }

  Formula formula_;
  SmallRoutine slope_;
  SmallRoutine jacobian_;
  SmallRoutine transpose_;
  OdeOptions options_;
  TimeUse time_use_;
  bool concurrent_;
};

void check_problem(const Expr& times, const OdeOptions& options) {
  if (!(options.rtol >= 0 && options.atol > 0 && options.max_steps > 0)) {
    fail(Cause::Option, "odeint needs rtol >= 0, atol > 0 and max_steps > 0");
  }
  if (times.shape().rank() != 1 || times.size() == 0) {
    fail(Cause::Data, "odeint needs a vector of times, not an array of shape ", times.shape());
  }
  if (!times.is_concrete()) return;
  const auto elements = times.array().elements();
  if (!std::ranges::is_sorted(elements) ||
      !std::ranges::all_of(elements, [](double t) { return std::isfinite(t); })) {
    fail(Cause::Data, "the times of odeint must be finite and must not decrease: ", times);
  }
}

Expr slope_at(const Derivative& derivative, const Expr& y, const Expr& t) {
  const Expr slope = derivative(y, t);
  if (slope.shape() != y.shape() && !(slope.size() == 1 && y.size() == 1)) {
    fail(Cause::Data, "the derivative has shape ", slope.shape(), ", and the state ", y.shape());
  }
  return slope.as(DType::Real);
}

Array solve_now(const Derivative& derivative, const Array& initial, const Array& times,
                const OdeOptions& options) {
  const auto system = [&](std::span<const double> y, double t, std::span<double> out) {
    const Expr slope = slope_at(derivative, Array(y, initial.shape()), t);
    std::ranges::copy(slope.array().elements(), out.begin());
  };
  Array result = Array::uninitialised(times.shape() + initial.shape());
  const std::size_t reached = dormand_prince(system, TimeUse::Unknown, initial.elements(),
                                             times.elements(), options, result.fill_span());
  if (reached < times.size()) {
    fail(Cause::Numerical, "odeint did not reach time ", times[reached], " from the state ",
         initial, ": the solution is not finite, or needs more than max_steps=", options.max_steps);
  }
  return result;
}

}  // namespace

Expr odeint(const std::shared_ptr<Tape>& tape, const Derivative& derivative, const Expr& initial,
            const Expr& times, const OdeOptions& options) {
  check_problem(times, options);
  if (!tape) return solve_now(derivative, initial.array(), times.array(), options);

  const std::array arguments{placeholder(tape, initial.as(DType::Real)), placeholder(tape, 0.0)};
  const Expr outer = slope_at(derivative, arguments[0], arguments[1]);
  Closure closure(tape, arguments);
  const Expr lifted = closure.lift(outer);
  const Formula slope{closure.inputs(), {lifted}};
  std::vector<Expr> operands{initial, times};
  operands.insert(operands.end(), closure.captures().begin(), closure.captures().end());
  return call(std::make_shared<Solution>(unrolled(slope).value_or(slope), options), operands,
              times.shape() + initial.shape());
}

Expr odeint(const std::function<Expr(const Expr&, const Expr&, const Expr&)>& derivative,
            const Expr& initial, const Expr& times, const Expr& parameters,
            const OdeOptions& options) {
  const Expr& latent = !parameters.is_concrete() ? parameters
                       : initial.is_concrete()   ? times
                                                 : initial;
  return odeint(
      latent.tape(), [&](const Expr& y, const Expr& t) { return derivative(y, t, parameters); },
      initial, times, options);
}

}  // namespace worldfork

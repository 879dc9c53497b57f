// The Runge-Kutta 5(4) pair of Dormand and Prince (1980), with one attempt at a step as lane code.
// Each lane has its own time and step, under the error test of the scalar solver. It departs from
// that by stepping to each output time, where the other may interpolate. Lanes that are stiff or
// blow up are left to the scalar solver, which decides what counts as failure.
#include "graph/lanes/ode.hpp"

#include <algorithm>
#include <numeric>

#include "graph/dormand_prince.hpp"
#include "graph/flat.hpp"
#include "graph/ode_function.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/substitution.hpp"

namespace worldfork::lanes {
namespace {

constexpr std::size_t kMostAttempts = 2000;
constexpr double kFirstStep = 0.1, kShortestStep = 1e-9;  // of the interval between two times

/// The inputs of an attempt, which its parameters follow. The first three are also its outputs.
enum Variable : std::uint8_t { kState, kTime, kStep, kGoal, kVariables };

/// The state, the time and the parameters, as `slope` takes them.
std::vector<Expr> arguments_of(const Formula& slope, std::span<const Expr> inputs) {
  std::vector<Expr> whole{inputs[kState], inputs[kTime]}, elements;
  whole.insert(whole.end(), inputs.begin() + kVariables, inputs.end());
  if (whole.size() == slope.inputs.size()) return whole;
  for (const Expr& x : whole) {
    for (std::uint32_t i = 0; i < x.size(); ++i) elements.push_back(flat::take(x, {&i, 1}));
  }
  return elements;
}

std::vector<Expr> attempt(const Formula& slope, std::span<const Expr> inputs,
                          const OdeOptions& options) {
  const Expr &t = inputs[kTime], &wanted = inputs[kStep];
  const Expr last = inputs[kGoal] - t <= wanted, step = where(last, inputs[kGoal] - t, wanted);
  const std::size_t parts = slope.outputs.size();
  const std::vector<Expr> start = arguments_of(slope, inputs);
  std::vector<Expr> point = start;
  std::vector<std::vector<Expr>> slopes(parts);  // of each part, at each stage so far
  const auto blend = [&](std::size_t part, std::span<const double> shares) {
    Expr total = 0.0;
    for (std::size_t j = 0; j < slopes[part].size(); ++j) {
      if (shares[j] != 0) total = flat::plus(total, slopes[part][j] * shares[j]);
    }
    return total;
  };
  const ButcherTableau tableau = dormand_prince_tableau();
  for (const std::vector<double>& shares : tableau.stages) {
    for (std::size_t p = 0; p < parts && !slopes[p].empty(); ++p)
      point[p] = start[p] + step * blend(p, shares);
    point[parts] = t + step * std::reduce(shares.begin(), shares.end());
    Substitution at(slope.inputs.front().tape());
    for (std::size_t k = 0; k < point.size(); ++k) at.bind(slope.inputs[k].node(), point[k]);
    for (std::size_t p = 0; p < parts; ++p)
      slopes[p].push_back(flat::flatten(at(slope.outputs[p])));
  }

  Expr error = 0.0;
  for (std::size_t p = 0; p < parts; ++p) {
    const Expr allowed = options.atol + options.rtol * (abs(start[p]) + step * abs(slopes[p][0]));
    const Expr errors = abs(blend(p, tableau.error)) / allowed;
    error = maximum(error, errors.size() == 1 ? errors : max(errors, 0));
  }
  error = step * error;
  const Expr accepted = error <= 1.0;
  const Expr factor = 0.9 * exp(-0.2 * log(maximum(error, 2e-4)));
  const Expr next = step * where(factor > 0.2, factor, 0.2);
  const Expr end = flat::join(std::span(point).first(parts));
  return {where(accepted, end, inputs[kState]),
          where(accepted, where(last, inputs[kGoal], t + step), t),
          where(accepted && last, maximum(next, wanted), next)};
}

}  // namespace

/// The lanes that are still going. Their variables are columns, which shrink as lanes finish.
class TileSolver::Solve {
 public:
  Solve(const TileSolver& solver, std::span<const Source> operands, Target result,
        std::vector<std::uint32_t> lanes)
      : solver_(solver), times_(operands[1]), result_(result), lanes_(std::move(lanes)) {
    inputs_ = {operands[0], times_, times_, times_};
    inputs_.insert(inputs_.end(), operands.begin() + 2, operands.end());
    keep(lanes_);
    going_ = lanes_.size();
    rows_.resize(going_);
    listed_.resize(going_);
    std::fill_n(own(kStep), stride_, 0.0);
  }

  /// Gives the lanes that did not finish.
  std::vector<std::uint32_t> run(Machine& machine, Monitor* monitor) {
    for (std::size_t attempts = 0; review(attempts >= solver_.most_attempts_); ++attempts) {
      double* next = spare_.reserve(buffer_.size());
      std::array<Target, kGoal> outputs;
      for (std::size_t k = 0; k < outputs.size(); ++k)
        outputs[k] = {next + (own(k) - buffer_.data()), stride_};
      machine.run({solver_.attempt_.code, solver_.attempt_.pool, inputs_, outputs, weights_, {}});
      if (monitor != nullptr) monitor->poll(solver_.attempt_.code.work * stride_ / 2);
      std::copy(next, next + (own(kGoal) - buffer_.data()), buffer_.data());
    }
    return std::move(given_up_);
  }

 private:
  static constexpr std::uint32_t kOver = ~std::uint32_t{0};

  double* own(std::size_t input) const { return const_cast<double*>(inputs_[input].data); }
  double time(std::size_t row, std::size_t lane) const { return times_.at(row, lane); }

  /// Copies these lanes of every input that is not shared into new columns.
  void keep(std::span<const std::uint32_t> chosen) {
    const std::vector<Place>& places = solver_.attempt_.code.places;
    stride_ = padded(chosen.size());
    std::size_t rows = 0;
    for (std::size_t k = 0; k < inputs_.size(); ++k)
      rows += places[k].shared() ? 0 : places[k].size;
    Buffer buffer(rows * stride_);
    double* to = buffer.data();
    for (std::size_t k = 0; k < inputs_.size(); ++k) {
      if (places[k].shared()) continue;
      const Source from = std::exchange(inputs_[k], {to, stride_});
      for (std::size_t e = 0; e < places[k].size; ++e, to += stride_) {
        for (std::size_t i = 0; i < chosen.size(); ++i) to[i] = from.at(e, chosen[i]);
        std::fill(to + chosen.size(), to + stride_, to[0]);
      }
    }
    buffer_ = std::move(buffer);
    weights_.resize(stride_);
  }

  /// Writes the rows that lane `i` has reached, and aims it at the next.
  void arrive(std::size_t i) {
    const std::size_t size = solver_.state_size_, lane = lanes_[i];
    const double now = own(kTime)[i];
    bool finite = true;
    std::uint32_t& row = rows_[i];
    for (; row < solver_.times_ && time(row, lane) == now; ++row) {
      for (std::size_t e = 0; e < size; ++e) {
        const double value = own(kState)[e * stride_ + i];
        result_.data[(row * size + e) * result_.stride + lane] = value;
        finite &= std::isfinite(value);
      }
    }
    const double goal = row < solver_.times_ ? time(row, lane) : now;
    if (!finite || !(goal >= now && goal < kInfinity)) return give_up(i);
    own(kGoal)[i] = goal;
    if (own(kStep)[i] == 0) own(kStep)[i] = kFirstStep * (goal - now);
    if (row == solver_.times_) row = kOver;
  }

  void give_up(std::size_t i) {
    given_up_.push_back(lanes_[i]);
    rows_[i] = kOver;
  }

  /// Attends to the lanes that have arrived or are in trouble, and says whether any goes on.
  bool review(bool exhausted) {
    const double *now = own(kTime), *step = own(kStep), *goal = own(kGoal);
    const auto stalled = [&](std::size_t i) {
      return !(step[i] > kShortestStep * (goal[i] - now[i]));
    };
    // They are listed without a branch, which could not be predicted.
    std::size_t count = 0;
    for (std::uint32_t i = 0; i < lanes_.size(); ++i) {
      listed_[count] = i;
      const unsigned needs =
          unsigned{!(now[i] < goal[i])} | unsigned{stalled(i)} | unsigned{exhausted};
      count += needs & unsigned{rows_[i] != kOver};
    }
    for (const std::uint32_t i : std::span(listed_).first(count)) {
      if (!(now[i] < goal[i])) arrive(i);
      if (rows_[i] != kOver && (exhausted || stalled(i))) give_up(i);
      going_ -= rows_[i] == kOver ? 1 : 0;
    }
    if (going_ > 0 && 2 * padded(going_) <= stride_) shrink();
    return going_ > 0;
  }

  void shrink() {
    std::size_t count = 0;
    for (std::uint32_t i = 0; i < lanes_.size(); ++i) {
      listed_[count] = i;
      lanes_[count] = lanes_[i];
      rows_[count] = rows_[i];
      count += rows_[i] != kOver ? 1 : 0;
    }
    lanes_.resize(count);
    keep(std::span(listed_).first(count));
  }

  const TileSolver& solver_;
  Source times_;
  Target result_;
  std::vector<std::uint32_t> lanes_;  // the place of each in the tile
  std::vector<std::uint32_t> rows_;   // the next row of each, or `kOver`
  std::vector<std::uint32_t> listed_, given_up_;
  std::vector<Source> inputs_;
  std::vector<double> weights_;  // one for padding lanes too, so that few lanes round as many do
  Buffer buffer_, spare_;
  std::size_t stride_ = 0, going_ = 0;
};

std::shared_ptr<const TileSolver> TileSolver::of(const Function& function,
                                                 std::span<const Place> operands) {
  const auto* ode = dynamic_cast<const OdeFunction*>(&function);
  if (ode == nullptr || operands[0].size == 0) return nullptr;
  const Formula& slope = ode->slope();
  const std::size_t times = operands[1].size;
  const auto tape = std::make_shared<Tape>(~NodeId{0});
  const auto input = [&](std::size_t size) {
    return Expr::input(tape, flat::shape_of(size), DType::Real);
  };
  std::vector<Expr> inputs{input(operands[0].size), input(1), input(1), input(1)};
  std::vector<bool> same(kVariables, false);
  for (const Place& parameter : operands.subspan(2)) {
    inputs.push_back(input(parameter.size));
    same.push_back(parameter.shared());
  }
  std::vector<NodeId> roots;
  std::vector<Effect> effects;
  for (std::uint32_t k = 0; const Expr& output : attempt(slope, inputs, ode->options())) {
    roots.push_back(output.node_on(*tape));
    effects.push_back({Effect::Kind::Store, k++});
  }
  const Simplified simplified = simplify(*tape, roots, std::array{Range{.continuous = true}});
  auto solver = std::make_shared<TileSolver>();
  solver->attempt_ = assemble(simplified, effects, same, effects.size());
  solver->state_size_ = inputs[kState].size();
  solver->times_ = times;
  solver->most_attempts_ = std::min(kMostAttempts + times, ode->options().max_steps);
  return solver->attempt_.pool.functions.empty() ? solver : nullptr;
}

void TileSolver::solve(std::span<const Source> operands, Target result,
                       std::vector<std::uint32_t>& lanes, Machine& machine,
                       Monitor* monitor) const {
  if (!lanes.empty()) lanes = Solve(*this, operands, result, lanes).run(machine, monitor);
}

}  // namespace worldfork::lanes

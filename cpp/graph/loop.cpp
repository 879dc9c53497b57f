// The gradient runs the loop again, keeping each state, and pulls the adjoint back through them.
#include "worldfork/graph/loop.hpp"

#include <algorithm>
#include <memory>

#include "graph/closure.hpp"
#include "graph/derivative.hpp"
#include "graph/small_routine.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork {
namespace {

/// From the inputs of `turn` and an adjoint for each of `states` outputs, those of the inputs.
Formula reversed(const Formula& turn, std::size_t states) {
  Formula result{turn.inputs, {}};
  const std::shared_ptr<Tape>& tape = turn.inputs.front().tape();
  Expr total = 0.0;
  for (const Expr& next : std::span(turn.outputs).first(states)) {
    total += result.inputs.emplace_back(Expr::input(tape, {}, DType::Real)) * next;
  }
  result.outputs = pull_back(total, 1.0, turn.inputs);
  return result;
}

SmallRoutine compiled(const Formula& formula) {
  return SmallRoutine(unrolled(formula).value_or(formula));
}

/// Its operands are whether to enter, the initial state, and what the turn captures. Its result is
/// the last state, then 0, or NaN after a fault.
class Loop final : public Function {
 public:
  /// The outputs of `turn` are the next state, whether to go on, and 0 or NaN.
  explicit Loop(const Formula& turn)
      : states_(turn.outputs.size() - 2),
        turn_(compiled(turn)),
        back_(compiled(reversed(turn, states_))) {}

  std::string_view name() const override { return "loop"; }

  void evaluate(Operands operands, std::span<double> result) const override {
    std::vector<double> inputs = inputs_of(operands);
    result.back() = run(operands[0][0] != 0, inputs, nullptr) ? 0 : kNaN;
    std::copy_n(inputs.begin(), states_, result.begin());
  }

  void pull_back(Operands operands, std::span<const double> /*result*/,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override {
    std::vector<double> inputs = inputs_of(operands);
    std::vector<double> path;
    run(operands[0][0] != 0, inputs, &path);
    const std::size_t width = inputs.size();
    std::vector<double> total(width);
    std::copy_n(result_adjoint.begin(), states_, total.begin());
    SmallRoutine back = back_;
    std::ranges::copy(inputs, back.inputs().begin());
    for (std::size_t end = path.size(); end > 0; end -= states_) {
      std::copy_n(&path[end - states_], states_, back.inputs().begin());
      std::copy_n(total.begin(), states_, &back.inputs()[width]);
      const std::span<const double> part = back.run();
      for (std::size_t i = 0; i < width; ++i) total[i] = part[i] + (i < states_ ? 0 : total[i]);
    }
    const double* next = total.data();
    for (std::size_t k = 1; k < operands.size(); next += operands[k++].size()) {
      for (std::size_t i = 0; i < adjoints[k].size(); ++i) adjoints[k][i] += next[i];
    }
  }

 private:
  static std::vector<double> inputs_of(Operands operands) {
    std::vector<double> inputs;
    for (const auto operand : operands.subspan(1)) {
      inputs.insert(inputs.end(), operand.begin(), operand.end());
    }
    return inputs;
  }

  /// Leaves the last state in `inputs`, and those before it in `path`. False after a fault.
  bool run(bool again, std::vector<double>& inputs, std::vector<double>* path) const {
    if (!again) return true;
    SmallRoutine turn = turn_;
    std::ranges::copy(inputs, turn.inputs().begin());
    for (std::size_t turns = 0; turns < kMostTurns; ++turns) {
      if (path != nullptr) path->insert(path->end(), inputs.data(), inputs.data() + states_);
      std::copy_n(inputs.begin(), states_, turn.inputs().begin());
      const std::span<const double> outputs = turn.run();
      std::copy_n(outputs.begin(), states_, inputs.begin());
      if (outputs.back() != 0) return false;
      if (outputs[states_] == 0) return true;
    }
    return false;
  }

  std::size_t states_;
  SmallRoutine turn_;
  SmallRoutine back_;  // made second, as it adds inputs to the tape
};

/// Whether no factor so far has stopped the run. A stopped one might never leave the loop.
Expr is_running(const Recorder& recorder) {
  constexpr std::size_t kMostSitesBack = 64;
  const std::span<const Site> sites = recorder.sites();
  Expr running = true;
  for (const Site& site : sites.last(std::min(sites.size(), kMostSitesBack))) {
    if (site.kind == SiteKind::Factor && !is_guard(site)) {
      running = running && site.value > -kInfinity;
    }
  }
  return running;
}

}  // namespace

std::optional<std::vector<Expr>> record_loop(Recorder& recorder, const Expr& enter,
                                             std::span<const Expr> initial, const Turn& turn,
                                             const Location& location) {
  Expr fault = 0.0;
  for (const Site& site : recorder.take_sites(turn.first_site)) {
    if (!is_guard(site)) return {};
    fault += site.value;
  }
  Closure closure(recorder.tape(), turn.state);
  Formula formula;
  for (const Expr& next : turn.next) formula.outputs.push_back(closure.lift(next));
  formula.outputs.push_back(closure.lift(turn.again));
  formula.outputs.push_back(closure.lift(fault));
  formula.inputs = closure.inputs();
  if (!is_concurrent(*closure.tape())) return {};

  std::vector<Expr> operands{enter && is_running(recorder), stack(initial)};
  operands.insert(operands.end(), closure.captures().begin(), closure.captures().end());
  const std::int64_t states = std::ssize(initial);
  const Expr result = call(std::make_shared<Loop>(formula), operands, {states + 1});
  recorder.visit(loop_guard_site(result[states], location));
  std::vector<Expr> last;
  last.reserve(initial.size());
  for (std::int64_t k = 0; k < states; ++k) last.push_back(result[k].as(turn.state[k].dtype()));
  return last;
}

}  // namespace worldfork

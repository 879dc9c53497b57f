#include "graph/density/conditions.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "graph/density/rows.hpp"
#include "graph/flat.hpp"
#include "graph/intrinsics.hpp"
#include "graph/views.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

constexpr double kLargest = std::numeric_limits<double>::max();
constexpr double kSmallest = std::numeric_limits<double>::denorm_min();

/// The elements of its source that a gather reads, each once.
Expr read_part(KnownGather gather) {
  std::vector<bool> read(gather.source.size());
  for (const std::uint32_t position : gather.index) read[position] = true;
  gather.index = positions(0, read.size());
  std::erase_if(gather.index, [&](std::uint32_t position) { return !read[position]; });
  return take(gather.source, gather.index);
}

/// Short of overflow, its result is finite exactly if its operands are.
bool is_arithmetic(Op op) {
  return op == Op::Add || op == Op::Subtract || op == Op::Multiply || op == Op::Negate ||
         op == Op::MatMul || op == Op::Sum || op == Op::Cumsum;
}

}  // namespace

Conditions::Conditions(std::shared_ptr<Tape> tape)
    : tape_(std::move(tape)), finite_(tape_->size()) {
  const Views views(*tape_);
  for (NodeId id = 0; id < finite_.size(); ++id) {
    const Op op = (*tape_)[id].op;
    if (op == Op::Constant) {
      finite_[id] =
          std::ranges::all_of(tape_->constant(id), [](double x) { return std::isfinite(x); });
    } else if (op == Op::Input || op == Op::Max || is_arithmetic(op) || views.is_view(id)) {
      // An exponential may overflow by itself, so it counts only as a factor.
      finite_[id] = std::ranges::all_of(tape_->operands(id), [&](NodeId x) {
        return finite_[x] ||
               (op == Op::Multiply && (*tape_)[x].op == Op::Exp && finite_[tape_->operands(x)[0]]);
      });
    }
  }
}

void Conditions::require(const Expr& condition, bool truth) {
  std::vector<std::pair<Expr, bool>> pending{{condition, truth}};
  while (!pending.empty()) {
    const auto [x, wanted] = std::move(pending.back());
    pending.pop_back();
    if (x.is_concrete()) {
      bound(x != 0.0, {wanted ? 1.0 : 0.0, wanted ? 1.0 : 0.0});
      continue;
    }
    if (!required_.emplace(x.node(), wanted).second) continue;
    const Op op = (*tape_)[x.node()].op;
    const auto gather = as_known_gather(x);
    const Expr part = gather ? read_part(*gather) : x;
    if (gather && part.node() == gather->source.node()) {
      pending.emplace_back(part, wanted);
    } else if (op == Op::Not || op == Op::Concat ||
               (wanted ? op == Op::And || op == Op::Product : op == Op::Or)) {
      for (const Expr& operand : operands_of(tape_, x.node()))
        pending.emplace_back(operand, wanted != (op == Op::Not));
    } else {
      require_comparison(x, wanted);
    }
  }
}

void Conditions::require_comparison(const Expr& condition, bool truth) {
  const Op op = (*tape_)[condition.node()].op;
  const std::vector<Expr> x = operands_of(tape_, condition.node());
  if (truth && (op == Op::Less || op == Op::LessEqual)) {
    const auto inward = [&](double edge, double toward) {
      return op == Op::Less ? std::nextafter(edge, toward) : edge;
    };
    if (const auto high = uniform_value(x[1]); high > -kInfinity)
      return bound(x[0], {.high = inward(*high, -kInfinity)});
    if (const auto low = uniform_value(x[0]); low && *low < kInfinity)
      return bound(x[1], {.low = inward(*low, kInfinity)});
  }
  // `valid || missing`: only the rows that the data leave open need the condition.
  if (op == (truth ? Op::Or : Op::And) && x[1].is_concrete() && x[1].size() == x[0].size()) {
    Indices rows = positions(0, x[1].size());
    std::erase_if(rows, [&](std::uint32_t row) { return (x[1].array()[row] != 0) == truth; });
    if (!rows.empty()) require(take_rows(x[0], rows), truth);
    return;
  }
  const bool is_truth_value = op >= Op::Less && op <= Op::Or;
  const double wanted = truth ? 1 : 0;
  bound(is_truth_value ? condition : condition != 0.0, {wanted, wanted});
}

void Conditions::bound(const Expr& x, Interval interval) {
  if (x.is_concrete()) {
    impossible_ = impossible_ || within(x, interval.low, interval.high).item() != 0;
    return;
  }
  Interval& known = intervals_[x.node()];
  known = {std::max(known.low, interval.low), std::min(known.high, interval.high)};
}

bool Conditions::pass_down(const Expr& x, Interval interval) {
  const auto [low, high] = interval;
  const Op op = (*tape_)[x.node()].op;
  const std::vector<Expr> operands = operands_of(tape_, x.node());
  const bool any_number = low <= -kLargest && high >= kLargest;
  if (any_number && x.node() < finite_.size() && finite_[x.node()]) return true;

  if (op == Op::Abs && low <= 0) {
    bound(operands[0], {-high, high});
  } else if (op == Op::Sqrt && low <= kSmallest && high >= kLargest) {
    bound(operands[0], {std::max(low, 0.0), high});
  } else if (const auto gather = as_known_gather(x)) {
    if (any_number && gather->source.node() < finite_.size() && finite_[gather->source.node()])
      return true;
    const Expr part = read_part(*gather);
    if (part.size() == x.size() && part.node() != gather->source.node()) return false;
    bound(part, interval);
  } else if (op == Op::Concat && operands.size() <= kManyRows) {
    for (const Expr& operand : operands) bound(operand, interval);
  } else if (any_number && x.size() > 1 && low == -high && is_arithmetic(op)) {
    for (const Expr& operand : operands) bound(operand, interval);
  } else if (const auto duplicates = duplicate_rows(x); duplicates && op != Op::Gather) {
    bound(take_rows(x, duplicates->first_rows), interval);
  } else {
    return false;
  }
  return true;
}

Expr Conditions::log_indicator() {
  Expr total = 0.0;
  while (!intervals_.empty()) {
    const auto last = intervals_.extract(std::prev(intervals_.end()));
    const Expr x = value_of(tape_, last.key());
    if (!pass_down(x, last.mapped()))
      total = plus(total, within(x, last.mapped().low, last.mapped().high));
  }
  return impossible_ ? -kInfinity : total;
}

}  // namespace worldfork::joint

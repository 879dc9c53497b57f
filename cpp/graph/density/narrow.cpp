// Log-sum-exp, and arrays with a short last axis, as mixtures and hidden Markov models have them.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <unordered_map>

#include "graph/density/passes.hpp"
#include "graph/density/rows.hpp"
#include "graph/intrinsics.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

/// An array is taken column by column if it has at most this many, each at least this long.
constexpr std::size_t kMostColumns = 8;
constexpr std::size_t kLongColumn = 128;

/// The fused kernel works across rows, so a few long ones are better left to elementwise kernels.
constexpr std::size_t kWidestAspect = 16;

/// The rows x, if node `id` is s + log(sum(exp(x - s))) with s = where(|max(x)| < inf, max(x), 0).
std::optional<NodeId> log_sum_exp_rows(const Tape& tape, NodeId id) {
  const auto is = [&](NodeId node, Op op) { return tape[node].op == op; };
  const auto at = [&](NodeId node, std::size_t k = 0) { return tape.operands(node)[k]; };
  const auto is_number = [&](NodeId node, double number) {
    return is(node, Op::Constant) && tape[node].size == 1 && tape.constant(node)[0] == number;
  };
  if (!is(id, Op::Add) || !is(at(id), Op::Where) || !is(at(id, 1), Op::Log)) return {};
  const NodeId shift = at(id), finite = at(shift), top = at(shift, 1), total = at(at(id, 1));
  if (!is(top, Op::Max) || !is_number(at(shift, 2), 0) || !is(finite, Op::Less) ||
      !is(at(finite), Op::Abs) || at(at(finite)) != top || !is_number(at(finite, 1), kInfinity))
    return {};
  if (!is(total, Op::Sum) || tape[total].dims != tape[top].dims || !is(at(total), Op::Exp))
    return {};
  const NodeId difference = at(at(total));
  if (!is(difference, Op::Subtract) || at(difference) != at(top) || tape[at(top)].size == 0)
    return {};

  const NodeId repeated = at(difference, 1);
  if (repeated == shift) return tape[shift].size == 1 ? std::optional(at(top)) : std::nullopt;
  if (!is(repeated, Op::Gather) || at(repeated) != shift || !is(at(repeated, 1), Op::Constant))
    return {};
  const auto index = tape.constant(at(repeated, 1));
  const std::size_t width = tape[top].dims[0];
  for (std::size_t i = 0; i < tape[difference].size; ++i) {
    const std::size_t row = i / width;
    if (i >= index.size() || index[i] != static_cast<double>(row)) return {};
  }
  return at(top);
}

/// log Σ exp(parts), to within an absolute error. Rounding leaves the shift without a derivative.
Expr shifted_log_sum_exp(std::span<const Expr> parts) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  Expr top = -kLargest;
  for (const Expr& part : parts) top = maximum(top, part);
  const Expr shift = rint(minimum(top, kLargest));
  Expr total = 0.0;
  for (const Expr& part : parts) total = plus(total, exp(part - shift));
  return shift + log(total);
}

/// The operands of a chain of `logaddexp`.
std::vector<Expr> added_logs(Expr x, std::span<const std::uint32_t> uses) {
  std::vector<Expr> parts;
  while (op_of(x) == Op::LogAddExp && uses[x.node()] == 1) {
    const std::vector<Expr> operands = operands_of(x.tape(), x.node());
    parts.push_back(operands[1]);
    x = operands[0];
  }
  parts.push_back(x);
  return parts;
}

/// By node: whether a log density depends on it other than as a term. A small absolute error there
/// may be a large one in the end, as under a logarithm.
std::vector<bool> magnified(const Tape& tape, std::span<const std::uint32_t> uses) {
  const auto is_modest = [&](NodeId id) {
    constexpr double kLargestFactor = 1e4;
    return tape[id].op == Op::Constant && std::ranges::all_of(tape.constant(id), [](double x) {
             return std::abs(x) <= kLargestFactor;
           });
  };
  std::vector<bool> result(uses.size());
  for (NodeId id = uses.size(); id-- > 0;) {
    if (uses[id] == 0) continue;
    const Op op = tape[id].op;
    const auto operands = tape.operands(id);
    const bool adds = op == Op::Add || op == Op::Subtract || op == Op::Negate || op == Op::Sum ||
                      (op == Op::Multiply && std::ranges::any_of(operands, is_modest));
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (result[id] || !(adds || (op == Op::Where && k > 0))) result[operands[k]] = true;
    }
  }
  return result;
}

}  // namespace

Formula fuse_log_sum_exps(const Formula& formula) {
  const std::shared_ptr<Tape>& tape = formula.tape();
  Copier copy(tape);
  bool found = false;
  for (NodeId id = tape->size(); id-- > 0;) {
    const auto rows = log_sum_exp_rows(*tape, id);
    if (!rows) continue;
    const std::size_t count = (*tape)[id].size, width = (*tape)[*rows].size / count;
    if (width > kWidestAspect * count) continue;
    copy.replace(id, row_log_sum_exp(value_of(tape, *rows), width));
    found = true;
  }
  return found ? formula.copied(copy) : formula;
}

std::optional<Formula> split_columns(const Formula& formula) {
  const std::shared_ptr<Tape>& tape = formula.tape();
  const std::vector<std::uint32_t> uses = use_counts(*tape, formula.roots());
  const std::vector<bool> delicate = magnified(*tape, uses);
  // If an array is only read by gathers, each of a part, the parts are computed in its place.
  std::unordered_map<NodeId, std::vector<NodeId>> readers;
  Copier copy(tape);
  bool found = false;
  const auto replace = [&](NodeId id, const Expr& value) {
    copy.replace(id, spread(value, (*tape)[id].size));
    found = true;
  };
  for (NodeId id = 0; id < uses.size(); ++id) {
    if (uses[id] > 0 && (*tape)[id].op == Op::Sum && (*tape)[id].size == 1 && !delicate[id]) {
      const Expr terms = value_of(tape, tape->operands(id)[0]);
      const std::vector<Expr> parts = added_logs(terms, uses);
      if (parts.size() > 1 && terms.size() >= kLongColumn)
        replace(terms.node(), shifted_log_sum_exp(parts));
    }
    if (uses[id] == 0 || (*tape)[id].size < kLongColumn || (*tape)[id].operand_count == 0) continue;
    const NodeId source = tape->operands(id)[0];
    const Op op = (*tape)[source].op;
    const bool divisible = is_elementwise(op) || op == Op::MatMul ||
                           (op == Op::Sum && intrinsic<LogSumExp>(*tape, id));
    if (!divisible || uses[source] > kMostColumns) continue;
    const Expr entries = value_of(tape, source);
    if (op == Op::MatMul && !as_data_matrix_product(entries)) continue;
    const std::size_t rows = (*tape)[id].size;
    if (intrinsic<LogSumExp>(*tape, id) && uses[source] == 1 &&
        entries.size() <= kMostColumns * rows) {
      const std::size_t width = entries.size() / rows;
      std::vector<Expr> columns(width);
      for (std::size_t k = 0; k < width; ++k)
        columns[k] = take_rows(entries, positions(k, rows, width));
      replace(id, shifted_log_sum_exp(columns));
    } else if (as_known_gather(value_of(tape, id)) && rows * uses[source] <= entries.size()) {
      readers[source].push_back(id);
      if (readers[source].size() < uses[source]) continue;
      for (const NodeId reader : readers[source]) {
        const Indices index = as_known_gather(value_of(tape, reader))->index;
        replace(reader, take_rows(entries, index));
      }
    }
  }
  return found ? std::optional(formula.copied(copy)) : std::nullopt;
}

}  // namespace worldfork::joint

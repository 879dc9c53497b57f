#include "graph/intrinsics.hpp"

#include <algorithm>
#include <array>

#include "graph/flat.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

double element(std::span<const double> operand, std::size_t i) {
  return operand[operand.size() == 1 ? 0 : i];
}

}  // namespace

void Intrinsic::pull_back(Operands, std::span<const double>, std::span<const double>,
                          std::span<const std::span<double>>) const {
  fail(Cause::Unsupported, "'", name(),
       "' has no derivative: only first derivatives are supported");
}

void Scatter::evaluate(Operands operands, std::span<double> result) const {
  std::ranges::fill(result, 0.0);
  for (std::size_t i = 0; i < operands[1].size(); ++i) {
    const double position = operands[1][i];
    if (position >= 0 && position < static_cast<double>(result.size())) {
      result[static_cast<std::size_t>(position)] += element(operands[0], i);
    }
  }
}

Expr scatter(const Expr& values, const Expr& index, std::size_t size) {
  return call(std::make_shared<Scatter>(), std::array{values, index}, flat::shape_of(size));
}

void Within::evaluate(Operands operands, std::span<double> result) const {
  const auto inside = [&](double x) { return x >= operands[1][0] && x <= operands[2][0]; };
  result[0] = std::ranges::all_of(operands[0], inside) ? 0 : -kInfinity;
}

Expr within(const Expr& x, double low, double high) {
  return call(std::make_shared<Within>(), std::array<Expr, 3>{x, low, high}, {});
}

void LogSumExp::evaluate(Operands operands, std::span<double> result) const {
  const std::size_t width = operands[0].size() / result.size();
  std::ranges::fill(result, -kInfinity);
  for (std::size_t i = 0; i < operands[0].size(); ++i)
    result[i / width] = logaddexp(result[i / width], operands[0][i]);
}

Expr row_log_sum_exp(const Expr& x, std::size_t width) {
  return call(std::make_shared<LogSumExp>(), {&x, 1}, flat::shape_of(x.size() / width));
}

void Shares::evaluate(Operands operands, std::span<double> result) const {
  const std::size_t width = result.size() / operands[1].size();
  for (std::size_t i = 0; i < result.size(); ++i) {
    const double g = element(operands[2], i / width);
    result[i] = g == 0 ? 0 : g * exp(operands[0][i] - operands[1][i / width]);
  }
}

void RowDots::evaluate(Operands operands, std::span<double> result) const {
  const auto& [first, second, width] = pairs_;
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = 0;
    for (std::size_t k = 0; k < width; ++k)
      result[i] += operands[0][first[i] * width + k] * operands[1][second[i] * width + k];
  }
}

void RowUpdates::evaluate(Operands operands, std::span<double> result) const {
  const auto& [first, second, width] = pairs_;
  std::ranges::fill(result, 0.0);
  for (std::size_t i = 0; i < first.size(); ++i) {
    const double g = element(operands[0], i);
    for (std::size_t k = 0; g != 0 && k < width; ++k)
      result[first[i] * width + k] += g * operands[1][second[i] * width + k];
  }
}

const Pairs* pairs_of(const Tape& tape, NodeId id) {
  if (const auto* dots = intrinsic<RowDots>(tape, id)) return &dots->pairs();
  const auto* updates = intrinsic<RowUpdates>(tape, id);
  return updates ? &updates->pairs() : nullptr;
}

void Recurrence::evaluate(Operands operands, std::span<double> result) const {
  const std::size_t order = operands.size() - 1;
  const std::size_t size = result.size();
  for (std::size_t i = 0; i < size; ++i) result[i] = element(operands[0], i);
  for (std::size_t step = 0; step < size; ++step) {
    const std::size_t i = transposed_ ? size - 1 - step : step;
    for (std::size_t k = 0; k < order; ++k) {
      const std::int32_t parent = parents_[i * order + k];
      if (parent == kNoParent) continue;
      const double a = element(operands[k + 1], i);
      if (transposed_) {
        result[parent] += a * result[i];
      } else {
        result[i] += a * result[parent];
      }
    }
  }
}

}  // namespace worldfork

// What the steps of a routine cost, which decides its number of lanes.
#include <algorithm>

#include "graph/intrinsics.hpp"
#include "graph/routine/compiler.hpp"
#include "worldfork/expr/lu.hpp"

namespace worldfork::routine {
namespace {

/// Nanoseconds for a block of an elementwise operation.
double block_cost(Op op) {
  switch (op) {
    case Op::Divide:
    case Op::Sqrt:
      return 1.5;
    case Op::Exp:
    case Op::Log:
    case Op::Expit:
      return 3;
    case Op::Pow:
    case Op::LogAddExp:
    case Op::Xlogy:
    case Op::Xlog1py:
      return 6;
    default:
      return op > Op::Sqrt && op < Op::Not ? 10 : 0.4;
  }
}

bool is_foreign(const Tape& tape, NodeId id) {
  return tape[id].op == Op::Call && !intrinsic<Scatter>(tape, id) && !intrinsic<Lu>(tape, id);
}

}  // namespace

double estimate(const Tape& tape, std::span<const Step> steps, std::size_t lanes) {
  constexpr double kDispatch = 2;
  constexpr double kForeignCall = 5000;
  const auto width = static_cast<double>(lanes);
  double total = 0;
  for (const Step& step : steps) {
    const Node& node = tape[step.node];
    const double size = node.size;
    const double blocks = step.rows * width / kBlock;
    const double first = step.operands.empty() ? 0 : tape[step.operands[0]].size;
    total += kDispatch;
    switch (step.form) {
      case Form::Elementwise:
        total += std::max(blocks, 1.0) * block_cost(node.op);
        break;
      case Form::Addends:
        total += static_cast<double>(step.addends.size());
        break;
      case Form::TotalLog:
      case Form::TotalLog1p:
        total += blocks;
        break;
      case Form::TotalSoftplus:
      case Form::TotalSoftplusAlone:
        total += 4 * blocks;
        break;
      case Form::Collect:
      case Form::Scatter: {
        const double irregular = std::min<double>(step.rows, step.jumps * (kBlock / width));
        total += (step.form == Form::Scatter ? 2 : 1) * (0.5 * blocks + 0.2 * irregular);
        break;
      }
      case Form::LogSumExp:
      case Form::Shares:
        total += 10 + std::max(first, size) * (0.3 + 0.4 * width);
        break;
      case Form::Columns:
      case Form::ColumnDots:
        total += 0.3 * tape[step.matrix].size * width / kBlock;
        break;

      case Form::RowSum:
      case Form::RowProduct:
      case Form::RowMax:
      case Form::Cumsum:
        total += 0.6 * first;
        break;
      case Form::RowDots:
      case Form::RowUpdates: {
        const Pairs& pairs = *pairs_of(tape, step.node);
        total += static_cast<double>(pairs.first.size()) *
                 (1 + 0.06 * static_cast<double>(pairs.width) * width);
        break;
      }
      case Form::MatMul: {
        // A product with a vector loads each entry for a single use.
        const bool by_vector = node.dims[0] == 1 || node.dims[2] == 1;
        total += size * (0.5 + (by_vector ? 0.05 : 0.025) * node.dims[1] * width);
        break;
      }
      case Form::Cholesky:
      case Form::SolveLower:
        total += size * (1.5 + 0.015 * node.dims[0] * width);
        break;
      case Form::Factorise:
      case Form::Solve:
      case Form::SolveTransposed:
        total += lanes > 1 ? width * kForeignCall + 10 * size : 2 * size;
        break;
      case Form::Recurrence:
      case Form::TransposedRecurrence:
        total += 1.2 * size * static_cast<double>(step.operands.size() - 1);
        break;
      case Form::Plain:
        total += width * (10 + 5 * size + (is_foreign(tape, step.node) ? kForeignCall : 0));
        break;
      case Form::Alias:
        total -= kDispatch;
        break;
      default:
        total += 0.4 * blocks;
    }
  }
  return total;
}

}  // namespace worldfork::routine

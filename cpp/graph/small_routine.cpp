#include "graph/small_routine.hpp"

#include <algorithm>

#include "graph/simplify.hpp"

namespace worldfork {
namespace {

/// Elements of all operations together.
constexpr std::size_t kMostElements = 200;

using Elements = std::vector<Expr>;

/// The elements of a node, from those of its operands.
std::optional<Elements> unroll(const Node& node, std::span<const Elements* const> operands) {
  Elements result;
  if (node.op == Op::Concat) {
    for (const Elements* piece : operands)
      result.insert(result.end(), piece->begin(), piece->end());
    return result;
  }
  const Elements& x = *operands[0];
  for (std::size_t i = 0; i < node.size; ++i) {
    if (is_elementwise(node.op)) {
      std::vector<const Expr*> scalars;
      for (const Elements* all : operands) scalars.push_back(&(*all)[all->size() == 1 ? 0 : i]);
      result.push_back(elementwise(node.op, scalars).as(DType::Real));
    } else if (node.op == Op::Gather && (*operands[1])[i].is_concrete()) {
      const double index = (*operands[1])[i].item();
      const bool inside = index >= 0 && index < static_cast<double>(x.size());
      result.push_back(inside ? x[static_cast<std::size_t>(index)] : kNaN);
    } else if (node.op == Op::Sum) {
      Expr& total = result.emplace_back(0.0);
      for (int k = 0; k < node.dims[0]; ++k) total += x[i * node.dims[0] + k];
    } else if (node.op == Op::MatMul && node.dims[1] > 0) {
      const std::size_t m = node.dims[0], inner = node.dims[1], n = node.dims[2];
      const auto term = [&](std::size_t k) {
        return x[i / n * inner + k] * (*operands[1])[(i / (m * n) * inner + k) * n + i % n];
      };
      Expr& total = result.emplace_back(term(0));
      for (std::size_t k = 1; k < inner; ++k) total += term(k);
    } else {
      return {};
    }
  }
  return result;
}

}  // namespace

std::optional<Formula> unrolled(const Formula& formula) {
  const Tape& tape = *formula.inputs.front().tape();
  std::size_t size = 0;
  for (NodeId id = 0; id < tape.size(); ++id) {
    size += tape[id].size * (tape[id].op == Op::MatMul ? 2 * std::size_t(tape[id].dims[1]) : 1);
  }
  if (size > kMostElements) return {};

  Formula result;
  const auto scalars = std::make_shared<Tape>();
  std::vector<Elements> nodes(tape.size());
  for (const Expr& input : formula.inputs) {
    for (std::size_t i = 0; i < input.size(); ++i) {
      nodes[input.node()].push_back(
          result.inputs.emplace_back(Expr::input(scalars, {}, DType::Real)));
    }
  }
  for (NodeId id = 0; id < tape.size(); ++id) {
    if (tape[id].op == Op::Constant) {
      nodes[id].assign(tape.constant(id).begin(), tape.constant(id).end());
    } else if (tape[id].op != Op::Input) {
      std::vector<const Elements*> operands;
      for (const NodeId operand : tape.operands(id)) operands.push_back(&nodes[operand]);
      std::optional<Elements> elements =
          operands.empty() ? std::nullopt : unroll(tape[id], operands);
      if (!elements) return {};
      nodes[id] = std::move(*elements);
    }
  }
  for (const Expr& output : formula.outputs) {
    for (std::size_t i = 0; i < output.size(); ++i) {
      result.outputs.push_back(output.is_concrete() ? output.array()[i] : nodes[output.node()][i]);
    }
  }
  return result;
}

SmallRoutine::SmallRoutine(const Formula& formula) {
  Tape& source = *formula.inputs.front().tape();
  for (const Expr& output : formula.outputs) outputs_.push_back(output.node_on(source));
  const Simplified simple = simplify(source, outputs_, std::vector<Range>(source.inputs().size()));
  const Tape& tape = *simple.tape;
  registers_.resize(tape.size());
  for (NodeId id = 0; id < tape.size(); ++id) {
    const Op op = tape[id].op;
    if (tape[id].size != 1 || !(is_elementwise(op) || op == Op::Constant || op == Op::Input)) {
      general_.emplace(formula.inputs, formula.outputs);
      instructions_.clear();
      return;
    }
    if (op == Op::Constant) registers_[id] = tape.constant(id)[0];
    if (is_elementwise(op)) {
      std::ranges::copy(tape.operands(id),
                        instructions_.emplace_back(Instruction{op, id, {}}).operands.begin());
    }
  }
  outputs_ = simple.roots;
  for (const Expr& input : formula.inputs)
    inputs_.push_back(tape.inputs()[source[input.node()].dims[0]]);
}

void SmallRoutine::run(std::span<const double> in, std::span<double> out) {
  if (general_) return general_->run(in, out);
  double* const r = registers_.data();
  for (std::size_t i = 0; i < inputs_.size(); ++i) r[inputs_[i]] = in[i];
  for (const auto& [op, to, from] : instructions_) {
#define WORLDFORK_CASE(Name, value) \
  case Op::Name:                    \
    r[to] = (value);                \
    break;
#define WORLDFORK_UNARY(Name, function, result) WORLDFORK_CASE(Name, function(r[from[0]]))
#define WORLDFORK_BINARY(Name, function, result) \
  WORLDFORK_CASE(Name, function(r[from[0]], r[from[1]]))
#define WORLDFORK_TERNARY(Name, function, result) \
  WORLDFORK_CASE(Name, function(r[from[0]], r[from[1]], r[from[2]]))
    switch (op) {
      WORLDFORK_UNARY_OPS(WORLDFORK_UNARY)
      WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
      WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)
      default:
        break;
    }
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) out[i] = r[outputs_[i]];
}

}  // namespace worldfork

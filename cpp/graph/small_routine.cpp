#include "graph/small_routine.hpp"

#include <algorithm>

#include "graph/flat.hpp"
#include "graph/simplify.hpp"

namespace worldfork {
namespace {

/// Elements of all operations together.
constexpr std::size_t kMostElements = 200;

constexpr std::uint32_t code_of(Op op) { return static_cast<std::uint32_t>(op); }
/// a b + c, a b - c, c - a b and a. They take the codes of operations that no scalar has.
constexpr std::uint32_t kMultiplyAdd = code_of(Op::MatMul), kMultiplySubtract = code_of(Op::Sum),
                        kSubtractProduct = code_of(Op::Cumsum), kCopy = code_of(Op::Gather);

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
  std::vector<NodeId> inputs, outputs;
  for (const Expr& output : formula.outputs) {
    outputs.push_back(output.node_on(source));
    output_size_ += output.size();
  }
  const Simplified simple = simplify(source, outputs, std::vector<Range>(source.inputs().size()));
  const Tape& tape = *simple.tape;
  for (const Expr& input : formula.inputs) {
    inputs.push_back(tape.inputs()[source[input.node()].dims[0]]);
    input_size_ += input.size();
  }
  registers_.resize(input_size_ + output_size_);
  for (NodeId id = 0; id < tape.size(); ++id) {
    const Op op = tape[id].op;
    if (tape[id].size != 1 || !(is_elementwise(op) || op == Op::Constant || op == Op::Input)) {
      general_.emplace(formula.inputs, formula.outputs);
      return;
    }
  }
  assemble(tape, inputs, simple.roots);
}

void SmallRoutine::assemble(const Tape& tape, std::span<const NodeId> inputs,
                            std::span<const NodeId> outputs) {
  const std::vector<std::uint32_t> uses = flat::use_counts(tape, outputs);
  std::vector<std::uint32_t> places(tape.size());
  for (NodeId id = 0; id < tape.size(); ++id) {
    places[id] = registers_.size();
    registers_.push_back(tape[id].op == Op::Constant ? tape.constant(id)[0] : 0);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) places[inputs[i]] = i;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (is_elementwise(tape[outputs[i]].op)) places[outputs[i]] = input_size_ + i;
  }

  std::vector<bool> absorbed(tape.size());
  const auto is_product = [&](NodeId id) { return tape[id].op == Op::Multiply && uses[id] == 1; };
  for (NodeId id = uses.size(); id-- > 0;) {
    const Op op = tape[id].op;
    if (!is_elementwise(op) || absorbed[id]) continue;
    const auto x = tape.operands(id);
    Instruction& next = instructions_.emplace_back(Instruction{code_of(op), places[id], {}});
    for (std::size_t k = 0; k < x.size(); ++k) next.operands.at(k) = places[x[k]];
    if ((op != Op::Add && op != Op::Subtract) || !(is_product(x[0]) || is_product(x[1]))) continue;
    const std::size_t k = is_product(x[1]) ? 1 : 0;
    const auto factors = tape.operands(x[k]);
    absorbed[x[k]] = true;
    next.code = op == Op::Add ? kMultiplyAdd : k == 0 ? kMultiplySubtract : kSubtractProduct;
    next.operands = {places[factors[0]], places[factors[1]], places[x[1 - k]]};
  }
  std::ranges::reverse(instructions_);
  for (std::uint32_t place = input_size_; const NodeId output : outputs) {
    if (places[output] != place) instructions_.push_back({kCopy, place, {places[output]}});
    ++place;
  }
}

std::span<const double> SmallRoutine::run() {
  double* const r = registers_.data();
  const std::span outputs(r + input_size_, output_size_);
  if (general_) general_->run(inputs(), outputs);
  for (const auto& [code, to, from] : instructions_) {
#define WORLDFORK_CASE(Name, value) \
  case code_of(Op::Name):           \
    r[to] = (value);                \
    break;
#define WORLDFORK_UNARY(Name, function, result) WORLDFORK_CASE(Name, function(r[from[0]]))
#define WORLDFORK_BINARY(Name, function, result) \
  WORLDFORK_CASE(Name, function(r[from[0]], r[from[1]]))
#define WORLDFORK_TERNARY(Name, function, result) \
  WORLDFORK_CASE(Name, function(r[from[0]], r[from[1]], r[from[2]]))
    switch (code) {
      case kMultiplyAdd:
        r[to] = r[from[0]] * r[from[1]] + r[from[2]];
        break;
      case kMultiplySubtract:
        r[to] = r[from[0]] * r[from[1]] - r[from[2]];
        break;
      case kSubtractProduct:
        r[to] = r[from[2]] - r[from[0]] * r[from[1]];
        break;
      case kCopy:
        r[to] = r[from[0]];
        break;
        WORLDFORK_UNARY_OPS(WORLDFORK_UNARY)
        WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
        WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)
      default:
        break;
    }
  }
  return outputs;
}

}  // namespace worldfork

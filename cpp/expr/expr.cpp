#include "worldfork/expr/expr.hpp"

#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

constexpr std::size_t kMostElementwiseOperands = 3;
template <class T>
using Few = boost::container::small_vector<T, kMostElementwiseOperands>;

/// Calls `record(tape, nodes)` if an operand is symbolic, and otherwise `compute(elements,
/// result)`.
template <class Record, class Compute>
Expr record_or_compute(std::span<const Expr* const> operands, const Shape& shape, DType dtype,
                       const Record& record, const Compute& compute) {
  const auto symbolic = std::ranges::find_if_not(operands, &Expr::is_concrete);
  if (symbolic != operands.end()) {
    const std::shared_ptr<Tape>& tape = (*symbolic)->tape();
    Few<NodeId> nodes;
    for (const Expr* operand : operands) nodes.push_back(operand->node_on(*tape));
    return {tape, record(*tape, std::span<const NodeId>(nodes.data(), nodes.size())), shape, dtype};
  }
  Few<std::span<const double>> elements;
  for (const Expr* operand : operands) elements.push_back(operand->array().elements());
  Array result = Array::uninitialised(shape, dtype);
  compute(Operands(elements.data(), elements.size()), result.fill_span());
  return result;
}

DType result_dtype(Op op, std::span<const Expr* const> operands) {
  enum class Result { Real, Bool, Same };
#define WORLDFORK_RESULT(Name, function, result) Result::result,
  static constexpr std::array kResults{WORLDFORK_ELEMENTWISE_OPS(WORLDFORK_RESULT)};
#undef WORLDFORK_RESULT
  const Result result = kResults[static_cast<std::size_t>(op)];
  if (result != Result::Same) return result == Result::Real ? DType::Real : DType::Bool;
  // Arithmetic on truth values gives integers, as on Python's.
  const bool selects = op == Op::Where || op == Op::Minimum || op == Op::Maximum;
  DType widest = selects ? DType::Bool : DType::Int;
  for (const Expr* operand : operands.subspan(op == Op::Where ? 1 : 0)) {
    widest = std::max(widest, operand->dtype());
  }
  return widest;
}

/// `elementwise`, where `function` is the operation on numbers.
template <class Function>
Expr on_each(Op op, Function function, const auto&... x) {
  const std::array operands{&x...};
  if (((x.is_concrete() && x.shape().rank() == 0) && ...)) {
    return Array(function(x.array()[0]...), result_dtype(op, operands));
  }
  return elementwise(op, operands);
}

}  // namespace

Expr::Expr(std::shared_ptr<Tape> tape, NodeId node, const Shape& shape, DType dtype)
    : value_(0, dtype), tape_(std::move(tape)), node_(node) {
  value_.shape_ = shape;
}

Expr Expr::input(const std::shared_ptr<Tape>& tape, const Shape& shape, DType dtype) {
  return {tape, tape->add_input(shape.size()), shape, dtype};
}

NodeId Expr::node_on(Tape& tape) const {
  if (is_concrete()) return tape.add_constant(value_);
  if (tape_.get() != &tape) {
    fail(Cause::State,
         "a symbolic value from one recording was used in another: the model must return its "
         "results, not store them outside itself");
  }
  return node_;
}

Expr Expr::reshaped(const Shape& shape) const {
  Expr result = *this;
  result.value_ = value_.reshaped(shape);
  return result;
}

Expr Expr::as(DType dtype) const {
  Expr result = *this;
  result.value_.dtype_ = dtype;
  return result;
}

Expr Expr::operator[](const Expr& index) const {
  if (shape().rank() == 0) fail(Cause::Data, "a scalar cannot be indexed");
  if (shape().rank() == 1) return gather(*this, index);
  const Shape rest = shape().slice(1, shape().rank());
  const Expr positions = unsqueeze(index * rest.size()) + Array::range(rest.size());
  return gather(*this, positions).reshaped(index.shape() + rest);
}

Expr apply(Op op, std::span<const Expr* const> operands, const Shape& shape, DType dtype,
           const Dims& dims) {
  return record_or_compute(
      operands, shape, dtype,
      [&](Tape& tape, auto nodes) { return tape.add(op, shape.size(), nodes, dims); },
      [&](Operands elements, auto result) { evaluate(op, dims, elements, result); });
}

Expr elementwise(Op op, std::span<const Expr* const> operands) {
  Shape shape;
  for (const Expr* operand : operands) shape = broadcast(shape, operand->shape());
  const DType dtype = result_dtype(op, operands);
  const auto fits = [&](const Expr* x) { return x->size() == 1 || x->size() == shape.size(); };
  if (std::ranges::all_of(operands, fits)) return apply(op, operands, shape, dtype);

  std::array<Expr, kMostElementwiseOperands> widened;
  Few<const Expr*> fitting;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    widened.at(k) = fits(operands[k]) ? *operands[k] : broadcast_to(*operands[k], shape);
    fitting.push_back(&widened[k]);
  }
  return apply(op, {fitting.data(), fitting.size()}, shape, dtype);
}

Expr call(std::shared_ptr<const Function> function, std::span<const Expr> operands,
          const Shape& shape) {
  Few<const Expr*> pointers;
  for (const Expr& operand : operands) pointers.push_back(&operand);
  return record_or_compute(
      {pointers.data(), pointers.size()}, shape, DType::Real,
      [&](Tape& tape, auto nodes) {
        return tape.add_call(std::move(function), shape.size(), nodes);
      },
      [&](Operands elements, auto result) { function->evaluate(elements, result); });
}

#define WORLDFORK_APPLY(Name, function, ...) \
  on_each(                                   \
      Op::Name, [](auto... each) -> double { return worldfork::function(each...); }, __VA_ARGS__)
#define WORLDFORK_UNARY(Name, function, result) \
  Expr function(const Expr& x) { return WORLDFORK_APPLY(Name, function, x); }
#define WORLDFORK_BINARY(Name, function, result) \
  Expr function(const Expr& a, const Expr& b) { return WORLDFORK_APPLY(Name, function, a, b); }
#define WORLDFORK_TERNARY(Name, function, result)              \
  Expr function(const Expr& a, const Expr& b, const Expr& c) { \
    return WORLDFORK_APPLY(Name, function, a, b, c);           \
  }
WORLDFORK_UNARY_OPS(WORLDFORK_UNARY)
WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)

std::ostream& operator<<(std::ostream& out, const Expr& x) {
  return x.is_concrete() ? out << x.array() : out << "<symbolic " << x.shape() << '>';
}

}  // namespace worldfork

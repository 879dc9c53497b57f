#include "worldfork/expr/op.hpp"

#include <algorithm>
#include <numeric>

#include "expr/matrices.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/scalar.hpp"

namespace worldfork {
namespace {

/// An operand of an elementwise operation, whose only element may stand for all.
struct Repeated {
  explicit Repeated(std::span<const double> operand)
      : data(operand.data()), stride(operand.size() == 1 ? 0 : 1) {}
  double operator[](std::size_t i) const { return data[i * stride]; }

  const double* data;
  std::size_t stride;
};

template <class Element, class... Operand>
void fill(std::span<double> result, const Element& element, Operand... operands) {
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = element(operands[i]...);
}

template <class Combine>
void reduce(std::span<const double> x, std::size_t width, std::span<double> result, double start,
            const Combine& combine) {
  for (std::size_t row = 0; row < result.size(); ++row) {
    const auto elements = x.subspan(row * width, width);
    result[row] = std::accumulate(elements.begin(), elements.end(), start, combine);
  }
}

}  // namespace

std::string_view op_name(Op op) {
  switch (op) {
#define WORLDFORK_NAME(Name, function, result) \
  case Op::Name:                               \
    return #function;
    WORLDFORK_ELEMENTWISE_OPS(WORLDFORK_NAME)
#undef WORLDFORK_NAME
      // clang-format off
    case Op::Constant: return "constant";
    case Op::Input: return "input";
    case Op::Gather: return "gather";
    case Op::Concat: return "concatenate";
    case Op::Sum: return "sum";
    case Op::Product: return "product";
    case Op::Max: return "max";
    case Op::Cumsum: return "cumsum";
    case Op::MatMul: return "matmul";
    case Op::Cholesky: return "cholesky";
    case Op::SolveLower: return "solve_lower";
    case Op::Call: return "call";
    case Op::Uniform: return "uniform";
    case Op::Normal: return "normal";
    case Op::Gamma: return "gamma";
    case Op::Poisson: return "poisson";
    case Op::Binomial: return "binomial";
      // clang-format on
  }
  return {};
}

void evaluate(Op op, const Dims& dims, Operands operands, std::span<double> result) {
  const auto width = static_cast<std::size_t>(dims[0]);
  switch (op) {
#define WORLDFORK_CASE(Name, function, ...) \
  case Op::Name:                            \
    return fill(result, [](auto... x) { return worldfork::function(x...); }, __VA_ARGS__);
#define WORLDFORK_UNARY(Name, function, dtype) WORLDFORK_CASE(Name, function, Repeated(operands[0]))
#define WORLDFORK_BINARY(Name, function, dtype) \
  WORLDFORK_CASE(Name, function, Repeated(operands[0]), Repeated(operands[1]))
#define WORLDFORK_TERNARY(Name, function, dtype)                               \
  WORLDFORK_CASE(Name, function, Repeated(operands[0]), Repeated(operands[1]), \
                 Repeated(operands[2]))
    WORLDFORK_UNARY_OPS(WORLDFORK_UNARY)
    WORLDFORK_BINARY_OPS(WORLDFORK_BINARY)
    WORLDFORK_TERNARY_OPS(WORLDFORK_TERNARY)
    case Op::Gather: {
      const auto at = [x = operands[0]](double index) {
        if (!(index >= 0 && index < static_cast<double>(std::ssize(x)))) return kNaN;
        const auto whole = static_cast<std::int64_t>(index);  // far quicker than `floor`
        return static_cast<double>(whole) == index ? x[whole] : kNaN;
      };
      return fill(result, at, operands[1]);
    }
    case Op::Concat:
      for (auto out = result.begin(); const auto piece : operands) {
        out = std::ranges::copy(piece, out).out;
      }
      return;
    case Op::Sum:
      return reduce(operands[0], width, result, 0, std::plus());
    case Op::Product:
      return reduce(operands[0], width, result, 1, std::multiplies());
    case Op::Max:
      return reduce(operands[0], width, result, -kInfinity,
                    [](double a, double b) { return maximum(a, b); });
    case Op::Cumsum:
      for (std::size_t first = 0; first < result.size(); first += width) {
        const auto row = operands[0].subspan(first, width);
        std::partial_sum(row.begin(), row.end(), &result[first]);
      }
      return;
    case Op::MatMul:
      return evaluate_matmul(dims, operands, result);
    case Op::Cholesky:
      return evaluate_cholesky(dims, operands, result);
    case Op::SolveLower:
      return evaluate_solve_lower(dims, operands, result);
    default:
      fail(Cause::State, op_name(op), " is not a function of its operands alone");
  }
}

}  // namespace worldfork

// The table of operations. Operands and results are flat vectors: shapes live on `Expr` alone.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "worldfork/expr/array.hpp"

// Elementwise operations, as X(Op, function, result). Each operand has one element or as many as
// the result. `function` is overloaded for double (scalar.hpp) and Expr (expr.hpp). `result` is the
// dtype: Real, Bool, or Same for the widest operand's.
// clang-format off
#define WORLDFORK_UNARY_OPS(X) \
  X(Negate, negate, Same) X(Abs, abs, Same) X(Sign, sign, Same) X(Floor, floor, Same) \
  X(Ceil, ceil, Same) X(Rint, rint, Same) X(Trunc, trunc, Same) X(Sqrt, sqrt, Real) \
  X(Cbrt, cbrt, Real) X(Exp, exp, Real) X(Expm1, expm1, Real) X(Log, log, Real) \
  X(Log1p, log1p, Real) X(Sin, sin, Real) X(Cos, cos, Real) X(Tan, tan, Real) \
  X(Asin, asin, Real) X(Acos, acos, Real) X(Atan, atan, Real) X(Sinh, sinh, Real) \
  X(Cosh, cosh, Real) X(Tanh, tanh, Real) X(Asinh, asinh, Real) X(Acosh, acosh, Real) \
  X(Atanh, atanh, Real) X(Erf, erf, Real) X(Erfc, erfc, Real) X(Expit, expit, Real) \
  X(Softplus, softplus, Real) X(Gammaln, gammaln, Real) X(Digamma, digamma, Real) \
  X(LogNdtr, log_ndtr, Real) X(Ndtri, ndtri, Real) X(Not, logical_not, Bool)

#define WORLDFORK_BINARY_OPS(X) \
  X(Add, add, Same) X(Subtract, subtract, Same) X(Multiply, multiply, Same) \
  X(Divide, divide, Real) X(Pow, pow, Same) X(Mod, mod, Same) \
  X(FloorDivide, floor_divide, Same) X(Minimum, minimum, Same) X(Maximum, maximum, Same) \
  X(Atan2, atan2, Real) X(Hypot, hypot, Real) X(LogAddExp, logaddexp, Real) \
  X(Xlogy, xlogy, Real) X(Xlog1py, xlog1py, Real) \
  X(Less, less, Bool) X(LessEqual, less_equal, Bool) X(Equal, equal, Bool) \
  X(NotEqual, not_equal, Bool) X(And, logical_and, Bool) X(Or, logical_or, Bool)

#define WORLDFORK_TERNARY_OPS(X) X(Where, where, Same)

#define WORLDFORK_ELEMENTWISE_OPS(X) \
  WORLDFORK_UNARY_OPS(X) WORLDFORK_BINARY_OPS(X) WORLDFORK_TERNARY_OPS(X)
// clang-format on

namespace worldfork {

/// An operation on `Expr`s.
enum class Op : std::uint8_t {
#define WORLDFORK_ENUMERATOR(Name, function, result) Name,
  WORLDFORK_ELEMENTWISE_OPS(WORLDFORK_ENUMERATOR)
#undef WORLDFORK_ENUMERATOR

      Constant,  ///< `Tape::constant` gives its elements.
  Input,         ///< Bound at run time; dims[0] is its number.

  Gather,  ///< (x, index): x[index[i]]; NaN where the index is not a position in x.
  Concat,  ///< Any number of operands, end to end.

  // Over each row of a matrix whose rows are dims[0] long.
  Sum,
  Product,
  Max,
  Cumsum,

  // On a batch of row-major matrices; both operands have the whole batch.
  MatMul,    ///< dims (m, k, n): (m by k) times (k by n).
  Cholesky,  ///< dims (n): the lower factor, from the lower triangle; NaN unless positive definite.
  SolveLower,  ///< dims (n, m): solves L X = B, with L (n by n, lower triangle) and B (n by m).

  Call,  ///< A `Function` of the operands; `Tape::function` gives it.

  // Noise, as `Rng` defines it. dims[0] numbers the stream; operands are elementwise parameters.
  Uniform,
  Normal,
  Gamma,
  Poisson,
  Binomial,
};

using Dims = std::array<std::int32_t, 3>;

constexpr bool is_elementwise(Op op) { return op < Op::Constant; }
constexpr bool is_noise(Op op) { return op >= Op::Uniform; }
std::string_view op_name(Op op);

using Operands = std::span<const std::span<const double>>;

/// An operation from outside the table, such as an ODE solve. It is pure and thread-safe.
class Function {
 public:
  virtual ~Function() = default;
  virtual std::string_view name() const = 0;
  /// False for code that is better kept on the calling thread, such as Python's.
  virtual bool concurrent() const { return true; }
  virtual void evaluate(Operands operands, std::span<double> result) const = 0;
  /// Adds each operand's adjoint to `adjoints`, skipping empty spans.
  virtual void pull_back(Operands operands, std::span<const double> result,
                         std::span<const double> result_adjoint,
                         std::span<const std::span<double>> adjoints) const = 0;
};

/// The plain definition of every operation but constants, inputs, calls and noise. Faster kernels
/// are tested against it.
void evaluate(Op op, const Dims& dims, Operands operands, std::span<double> result);

class Rng;
/// The plain definition of the noise operations.
void draw_noise(Op op, Rng& rng, Operands operands, std::span<double> result);

}  // namespace worldfork

#include <algorithm>
#include <boost/math/special_functions/trigamma.hpp>
#include <limits>
#include <numbers>

#include "expr/boost_policy.hpp"
#include "graph/derivative/rules.hpp"
#include "graph/flat.hpp"
#include "graph/intrinsics.hpp"

namespace worldfork::derivative {
namespace {

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

class Trigamma final : public Intrinsic {
 public:
  std::string_view name() const override { return "trigamma"; }
  void evaluate(Operands operands, std::span<double> result) const override {
    std::ranges::transform(operands[0], result.begin(),
                           [](double x) { return boost::math::trigamma(x, BoostPolicy()); });
  }
};

/// A root's infinite slope at zero counts as none. Data hold an operand there, as on the diagonal
/// of a distance matrix, and ∞ · 0 would be NaN. Any other operand is almost never zero.
Expr flat_at_zero(const Expr& x, const Expr& slope) { return where(x == 0.0, 0.0, slope); }

Expr power_slope(const Expr& base, const Expr& exponent) {
  Expr slope = exponent * pow(base, where(exponent == 0.0, 0.0, exponent - 1.0));
  if (flat::uniform_value(exponent < 1.0) == 0.0) return slope;
  return where(exponent < 1.0, flat_at_zero(base, slope), slope);
}

std::optional<Scaled> unary(Op op, const Expr& x, const Expr& y) {
  switch (op) {
    case Op::Negate:
      return Scaled{-1.0};
    case Op::Abs:
      return Scaled{1.0, sign(x)};
    case Op::Sqrt:
      return Scaled{0.5, flat_at_zero(y, 1.0 / y)};
    case Op::Cbrt:
      return Scaled{1.0 / 3, flat_at_zero(y, 1.0 / (y * y))};
    case Op::Exp:
      return Scaled{1.0, y};
    case Op::Expm1:
      return Scaled{1.0, exp(x)};
    case Op::Log:
      return Scaled{1.0, 1.0 / x};
    case Op::Log1p:
      return Scaled{1.0, 1.0 / (1.0 + x)};
    case Op::Sin:
      return Scaled{1.0, cos(x)};
    case Op::Cos:
      return Scaled{-1.0, sin(x)};
    case Op::Tan:
      return Scaled{1.0, 1.0 + y * y};
    case Op::Asin:
      return Scaled{1.0, 1.0 / sqrt(1.0 - x * x)};
    case Op::Acos:
      return Scaled{-1.0, 1.0 / sqrt(1.0 - x * x)};
    case Op::Atan:
      return Scaled{1.0, 1.0 / (1.0 + x * x)};
    case Op::Sinh:
      return Scaled{1.0, cosh(x)};
    case Op::Cosh:
      return Scaled{1.0, sinh(x)};
    case Op::Tanh:
      return Scaled{1.0, 1.0 - y * y};
    case Op::Asinh:
      return Scaled{1.0, 1.0 / hypot(x, 1.0)};
    case Op::Acosh:
      return Scaled{1.0, 1.0 / sqrt(x * x - 1.0)};
    case Op::Atanh:
      return Scaled{1.0, 1.0 / (1.0 - x * x)};
    case Op::Erf:
      return Scaled{kErfSlope, exp(-(x * x))};
    case Op::Erfc:
      return Scaled{-kErfSlope, exp(-(x * x))};
    case Op::Expit:
      return Scaled{1.0, y * (1.0 - y)};
    case Op::Softplus:
      return Scaled{1.0, expit(x)};
    case Op::Gammaln:
      return Scaled{1.0, digamma(x)};
    case Op::Digamma:
      return Scaled{1.0, call(std::make_shared<Trigamma>(), {&x, 1}, x.shape())};
    case Op::LogNdtr:
      return Scaled{kNormalPeak, exp(-0.5 * (x * x) - y)};
    case Op::Ndtri:
      return Scaled{1 / kNormalPeak, exp(0.5 * (y * y))};
    default:
      return {};
  }
}

std::optional<Scaled> binary(Op op, bool first, const Expr& a, const Expr& b, const Expr& y) {
  const Expr& own = first ? a : b;
  const Expr& other = first ? b : a;
  switch (op) {
    case Op::Add:
      return Scaled{};
    case Op::Subtract:
      return Scaled{first ? 1.0 : -1.0};
    case Op::Multiply:
      return Scaled{1.0, other};
    case Op::Divide:
      return first ? Scaled{1.0, 1.0 / b} : Scaled{-1.0, y * (1.0 / b)};
    case Op::Pow:
      return Scaled{1.0, first ? power_slope(a, b) : xlogy(y, a)};
    case Op::Mod:
      return first ? Scaled{} : Scaled{-1.0, floor_divide(a, b)};
    case Op::Minimum:
      return Scaled{1.0, first ? a <= b : b < a};
    case Op::Maximum:
      return Scaled{1.0, first ? b <= a : a < b};
    case Op::Atan2:
      return Scaled{first ? 1.0 : -1.0, other / (a * a + b * b)};
    case Op::Hypot:
      return Scaled{1.0, flat_at_zero(y, own / y)};
    case Op::LogAddExp:
      return Scaled{1.0, exp(own - maximum(y, std::numeric_limits<double>::lowest()))};
    case Op::Xlogy:
      return Scaled{1.0, first ? log(b) : where(a == 0.0, 0.0, a / b)};
    case Op::Xlog1py:
      return Scaled{1.0, first ? log1p(b) : where(a == 0.0, 0.0, a / (1.0 + b))};
    default:
      return {};
  }
}

}  // namespace

std::optional<Scaled> partial(Op op, std::size_t k, std::span<const Expr> x, const Expr& y) {
  return x.size() == 1 ? unary(op, x[0], y) : binary(op, k == 0, x[0], x[1], y);
}

}  // namespace worldfork::derivative

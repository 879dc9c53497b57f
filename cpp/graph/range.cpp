#include "graph/range.hpp"

#include <algorithm>

namespace worldfork {
namespace {

constexpr double kLargest = std::numeric_limits<double>::max();

Range truth(bool always, bool never) { return {always ? 1. : 0., never ? 0. : 1., false, true}; }
bool is_true(const Range& x) { return x.excludes_zero(); }
bool is_false(const Range& x) { return !x.nan && x.low == 0 && x.high == 0; }
bool unbounded(const Range& x) { return x.low == -kInfinity || x.high == kInfinity; }

Range either(const Range& a, const Range& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.nan || b.nan, a.whole && b.whole,
          a.continuous && b.continuous};
}

/// Allows for kernels that round otherwise than the functions used here. Signs are kept.
Range widened(Range x) {
  constexpr double kSlack = 1e-9;
  x.low *= x.low > 0 ? 1 - kSlack : 1 + kSlack;
  x.high *= x.high > 0 ? 1 + kSlack : 1 - kSlack;
  if (x.low > 0) x.low = x.low < 1e-300 ? 0 : std::min(x.low, 1e300);
  return x;
}

/// Through an increasing function that is NaN below `edge`.
Range increasing(double (*function)(double), const Range& x, double edge = -kInfinity) {
  return widened({function(std::max(x.low, edge)), function(std::max(x.high, edge)),
                  x.nan || x.low < edge, false, x.continuous});
}

Range rounded(double (*function)(double), const Range& x) {
  const Range wide = x.whole ? x : widened(x);
  return {function(wide.low), function(wide.high), x.nan, true};
}

Range opposite(const Range& x) { return {-x.high, -x.low, x.nan, x.whole, x.continuous}; }

Range magnitude(const Range& x) {
  return {std::max({x.low, -x.high, 0.}), std::max(-x.low, x.high), x.nan, x.whole, x.continuous};
}

Range sum(const Range& a, const Range& b) {
  const bool cancels =
      (a.low == -kInfinity && b.high == kInfinity) || (a.high == kInfinity && b.low == -kInfinity);
  return {a.low + b.low, a.high + b.high, a.nan || b.nan || cancels, a.whole && b.whole,
          a.continuous || b.continuous};
}

/// The hull of `function` at the corners, where 0 times infinity and the like count as 0.
Range corners(double (*function)(double, double), const Range& a, const Range& b) {
  Range result{kInfinity, -kInfinity, a.nan || b.nan};
  for (const double x : {a.low, a.high}) {
    for (const double y : {b.low, b.high}) {
      const double corner = std::isnan(function(x, y)) ? 0 : function(x, y);
      result.low = std::min(result.low, corner);
      result.high = std::max(result.high, corner);
    }
  }
  // A factor of which nothing at all is known, such as a given parameter, is not expected to be
  // zero.
  const auto keeps = [](const Range& x) {
    return x.continuous || x.excludes_zero() || x == Range{};
  };
  result.continuous = (a.continuous && keeps(b)) || (b.continuous && keeps(a));
  return result;
}

Range product(const Range& a, const Range& b) {
  Range result = corners(multiply, a, b);
  result.nan |= (unbounded(a) && !b.excludes_zero()) || (unbounded(b) && !a.excludes_zero());
  result.whole = a.whole && b.whole;
  return result;
}

Range quotient(const Range& a, const Range& b) {
  if (!b.excludes_zero() || (unbounded(a) && unbounded(b))) {
    return {.continuous = a.continuous && b.continuous};
  }
  return corners(divide, a, b);
}

Range repeated_sum(const Range& x, double terms) {
  const Range result = product(x, {terms, terms, false, true});
  Range wide = x.whole ? result : widened(result);
  wide.nan |= x.low == -kInfinity && x.high == kInfinity;
  return wide;
}

Range same(const Range& a, const Range& b) {
  return truth(!a.nan && !b.nan && a.low == b.high && a.high == b.low,
               a.high < b.low || b.high < a.low);
}

Range unary(Op op, const Range& x) {
  switch (op) {
    case Op::Negate:
      return opposite(x);
    case Op::Abs:
      return magnitude(x);
    case Op::Sign:
      return {sign(x.low), sign(x.high), x.nan, true};
    case Op::Floor:
      return rounded(std::floor, x);
    case Op::Ceil:
      return rounded(std::ceil, x);
    case Op::Rint:
      return rounded(std::rint, x);
    case Op::Trunc:
      return rounded(std::trunc, x);
    case Op::Sqrt:
      return increasing(std::sqrt, x, 0);
    case Op::Exp:
      return increasing(std::exp, x);
    case Op::Expm1:
      return increasing(std::expm1, x);
    case Op::Log:
      return increasing(std::log, x, 0);
    case Op::Log1p:
      return increasing(std::log1p, x, -1);
    case Op::Softplus:
      return increasing(softplus, x);
    case Op::Atan:
      return increasing(std::atan, x);
    case Op::Expit:
      return {increasing(expit, x).low, 1, x.nan};
    case Op::Tanh:
    case Op::Erf:
      return {x.low >= 0 ? 0. : -1., 1, x.nan};
    case Op::Sin:
    case Op::Cos:
      return widened({-1, 1, !x.finite(), false, x.continuous});
    case Op::Gammaln:
      return x.low > 0 && x.high < 1e100 ? Range{-1, 1e103, x.nan} : Range{};
    case Op::Not:
      return truth(is_false(x), is_true(x));
    default:
      return {.continuous = x.continuous};
  }
}

Range binary(Op op, const Range& a, const Range& b) {
  const bool nan = a.nan || b.nan, whole = a.whole && b.whole;
  switch (op) {
    case Op::Add:
      return sum(a, b);
    case Op::Subtract:
      return sum(a, opposite(b));
    case Op::Multiply:
      return product(a, b);
    case Op::Divide:
      return quotient(a, b);
    case Op::Minimum:
      return {std::min(a.low, b.low), std::min(a.high, b.high), nan, whole};
    case Op::Maximum:
      return {std::max(a.low, b.low), std::max(a.high, b.high), nan, whole};
    case Op::Mod:
      return b.low > 0 && b.finite() ? Range{0, b.high, !a.finite(), whole} : Range{};
    case Op::Atan2:
      return {-4, 4, nan, false, a.continuous && b.continuous};
    case Op::Hypot:
      return widened({0, magnitude(a).high + magnitude(b).high, nan});
    case Op::Less:
      return truth(!nan && a.high < b.low, a.low >= b.high);
    case Op::LessEqual:
      return truth(!nan && a.high <= b.low, a.low > b.high);
    case Op::Equal:
      return same(a, b);
    case Op::NotEqual:
      return unary(Op::Not, same(a, b));
    case Op::And:
      return truth(is_true(a) && is_true(b), is_false(a) || is_false(b));
    case Op::Or:
      return truth(is_true(a) || is_true(b), is_false(a) && is_false(b));
    default:
      return {};
  }
}

Range noise(Op op, std::span<const Range> operands) {
  if (op == Op::Uniform) return {0x1p-53, 1 - 0x1p-53, false, false, true};
  if (op == Op::Normal) return {-kLargestNormal, kLargestNormal, false, false, true};
  const Range& first = operands[0];
  const bool invalid = !first.finite() || first.low < 0;
  const double far = first.high > 0 ? 1e4 * (first.high + 1) : 1e4;
  if (op == Op::Gamma) {
    return {first.low >= 1 ? 1e-60 : 0, far, invalid || first.low == 0, false, true};
  }
  if (op == Op::Poisson) return {0, far, invalid, true};
  const Range& p = operands[1];
  return {0, std::max(first.high, 0.), invalid || !first.whole || p.nan || p.low < 0 || p.high > 1,
          true};
}

Range unchecked(Op op, const Dims& dims, std::span<const Range> operands, std::size_t first_size) {
  if (is_noise(op)) return noise(op, operands);
  if (op == Op::Call || operands.empty()) return {};
  Range x = operands[0];
  switch (op) {
    case Op::Where:
      return either(operands[1], operands[2]);
    case Op::Gather: {
      const Range& index = operands[1];
      x.nan |= index.nan || !index.whole || index.low < 0 ||
               index.high >= static_cast<double>(first_size);
      return x;
    }
    case Op::Concat:
      for (const Range& piece : operands) x = either(x, piece);
      return x;
    case Op::Sum:
      return repeated_sum(x, dims[0]);
    case Op::Cumsum:
      return either(x, repeated_sum(x, dims[0]));
    case Op::Product:
      return x.boolean() ? x : Range{};
    case Op::Max:
      return x;
    case Op::MatMul: {
      Range result = repeated_sum(product(x, operands[1]), dims[1]);
      result.continuous = x.continuous || operands[1].continuous;
      return result;
    }
    default:
      if (!is_elementwise(op)) return {};
      return operands.size() == 1 ? unary(op, x) : binary(op, x, operands[1]);
  }
}

}  // namespace

Range Range::of(std::span<const double> elements) {
  Range result{kInfinity, -kInfinity, false, true};
  for (const double x : elements) {
    if (std::isnan(x)) {
      result.nan = true;
      continue;
    }
    result.low = std::min(result.low, x);
    result.high = std::max(result.high, x);
    if (result.whole && abs(x) < 0x1p52)
      result.whole = x == static_cast<double>(static_cast<std::int64_t>(x));
  }
  return result.low <= result.high ? result : Range{};
}

Range Range::real() { return {-kLargest, kLargest, false, false, true}; }

Range range_of(Op op, const Dims& dims, std::span<const Range> operands, std::size_t first_size) {
  if (first_size == 0 && !operands.empty()) return {};
  const Range result = unchecked(op, dims, operands, first_size);
  return result.low <= result.high ? result : Range{};
}

}  // namespace worldfork

// The rewriter's rules. Each gives a simpler node, or nothing.
#include <algorithm>

#include "graph/rewriter.hpp"

namespace worldfork {
namespace {

bool is_power_of_two(double x) {
  int exponent = 0;
  return abs(std::frexp(x, &exponent)) == 0.5;
}

bool is_ordinary(double x) { return abs(x) > 1e-100 && abs(x) < 1e100; }

}  // namespace

Rewriter::Affine Rewriter::as_affine(NodeId id) const {
  Affine map{id};
  if (is(id, Op::Add) && number(operand(id, 1))) map = {operand(id), 1, *number(operand(id, 1))};
  if (is(id, Op::Subtract) && number(operand(id)))
    return {operand(id, 1), -1, *number(operand(id))};
  if (is(map.base, Op::Negate)) return {operand(map.base), -1, map.shift};
  if (is(map.base, Op::Multiply) && number(operand(map.base, 1))) {
    return {operand(map.base), *number(operand(map.base, 1)), map.shift};
  }
  return map;
}

/// `scale` x + `shift`, merged with a constant affine map that gave x.
Rewriter::Rewritten Rewriter::affine_rule(NodeId x, double scale, double shift) {
  if (scale == 1 && shift == 0) return x;
  Affine map{x, scale, shift};
  const Affine inner = as_affine(x);
  const bool exact = inner.shift == 0 && (abs(scale) == 1 || abs(inner.scale) == 1);
  if (exact || range(inner.base).continuous) {
    const Affine both{inner.base, scale * inner.scale, scale * inner.shift + shift};
    if (is_ordinary(both.scale) && abs(both.shift) < 1e100) map = both;
  }
  if (map.scale == -1) {
    if (map.shift == 0) return plain(Op::Negate, {map.base});
    return plain(Op::Subtract, {constant(map.shift), map.base});
  }
  const NodeId scaled =
      map.scale == 1 ? map.base : plain(Op::Multiply, {map.base, constant(map.scale)});
  return map.shift == 0 ? scaled : plain(Op::Add, {scaled, constant(map.shift)});
}

Rewriter::Rewritten Rewriter::unary_rule(Op op, NodeId x) {
  const Range known = range(x);
  switch (op) {
    case Op::Negate:
      return affine_rule(x, -1, 0);
    case Op::Abs:
      return known.low >= 0 ? Rewritten(x) : std::nullopt;
    case Op::Floor:
    case Op::Ceil:
    case Op::Rint:
    case Op::Trunc:
      return known.whole ? Rewritten(x) : std::nullopt;
    case Op::Not:
      if (is(x, Op::Not) && range(operand(x)).boolean()) return operand(x);
      return {};
    case Op::Exp:
      if (known.continuous && is(x, Op::Log) && range(operand(x)).low >= 0) return operand(x);
      return {};
    case Op::Sqrt:
      if (!known.continuous || !is(x, Op::Exp)) return {};
      return make(Op::Exp, {make(Op::Multiply, {operand(x), constant(0.5)})});
    case Op::Log: {
      const Affine map = as_affine(x);
      if (!known.continuous || !is(map.base, Op::Exp) || map.shift != 0) return {};
      if (map.scale < 0 || !is_ordinary(map.scale)) return {};
      return make(Op::Add, {operand(map.base), constant(log(map.scale))});
    }
    default:
      return {};
  }
}

Rewriter::Rewritten Rewriter::power_rule(NodeId base, NodeId exponent) {
  const std::optional<double> power = number(exponent);
  if (!power) {
    const double value = number(base).value_or(0);
    if (value <= 0 || value == 1 || !is_ordinary(value) || !range(exponent).continuous) return {};
    return make(Op::Exp, {make(Op::Multiply, {exponent, constant(log(value))})});
  }
  if (*power == 0) return constant(1);
  if (*power == 1) return base;
  if (*power == 2) return make(Op::Multiply, {base, base});
  if (*power == -1) return plain(Op::Divide, {constant(1), base});
  if (*power == 0.5 && range(base).low > -kInfinity) return make(Op::Sqrt, {base});
  if (*power != floor(*power) || abs(*power) > 8) return {};
  if (!range(base).continuous && !range(base).whole) return {};
  if (*power < 0) return make(Op::Divide, {constant(1), make(Op::Pow, {base, constant(-*power)})});
  const NodeId half = make(Op::Pow, {base, constant(floor(*power / 2))});
  const NodeId even = make(Op::Multiply, {half, half});
  return mod(*power, 2) == 0 ? even : make(Op::Multiply, {even, base});
}

Rewriter::Rewritten Rewriter::arithmetic_rule(Op op, NodeId a, NodeId b) {
  const std::optional<double> left = number(a), right = number(b);
  const Range x = range(a), y = range(b);
  switch (op) {
    case Op::Add:
      if (right) return affine_rule(a, 1, *right);
      if (is(b, Op::Negate)) return make(Op::Subtract, {a, operand(b)});
      if (is(a, Op::Negate)) return make(Op::Subtract, {b, operand(a)});
      return {};
    case Op::Subtract:
      if (right) return affine_rule(a, 1, -*right);
      if (left) return affine_rule(b, -1, *left);
      if (a == b && x.finite()) return constant(0);
      if (is(b, Op::Negate)) return make(Op::Add, {a, operand(b)});
      return {};
    case Op::Multiply:
      return right ? affine_rule(a, *right, 0) : std::nullopt;
    case Op::Divide:
      if (right && is_ordinary(*right) && (x.continuous || is_power_of_two(*right))) {
        return affine_rule(a, 1 / *right, 0);
      }
      if (is(b, Op::Exp) && y.continuous) {
        return make(Op::Multiply, {a, make(Op::Exp, {make(Op::Negate, {operand(b)})})});
      }
      // One reciprocal serves a whole array, and that of a constant is free.
      if (x.continuous && y.low > 1e-100 && y.high < 1e100 &&
          (is(b, Op::Constant) || tape_[b].size < tape_[a].size)) {
        return make(Op::Multiply, {a, make(Op::Divide, {constant(1), b})});
      }
      return {};
    case Op::Pow:
      return power_rule(a, b);
    case Op::Minimum:
    case Op::Maximum: {
      const bool least = op == Op::Minimum;
      if (!y.nan && (least ? x.high <= y.low : x.low >= y.high)) return a;
      if (!x.nan && (least ? y.high <= x.low : y.low >= x.high)) return b;
      return {};
    }
    case Op::Xlogy:
    case Op::Xlog1py: {
      if (left == 0) return constant(0);
      const bool plain_log = op == Op::Xlogy;
      if (!x.excludes_zero() && !(y.finite() && y.low > (plain_log ? 0 : -1))) return {};
      return make(Op::Multiply, {a, make(plain_log ? Op::Log : Op::Log1p, {b})});
    }
    default:
      return {};
  }
}

Rewriter::Rewritten Rewriter::logic_rule(Op op, NodeId a, NodeId b) {
  const Range x = range(a), y = range(b);
  if (op == Op::And || op == Op::Or) {
    const auto neutral = [op](const Range& z) {
      return op == Op::And ? z.excludes_zero() : z.boolean() && z.high == 0;
    };
    if (x.boolean() && (a == b || neutral(y))) return a;
    if (y.boolean() && neutral(x)) return b;
    return {};
  }
  if (a == b && (op == Op::Less || !x.nan)) {
    return constant(op == Op::Equal || op == Op::LessEqual ? 1 : 0);
  }
  if (x.boolean() && number(b) == (op == Op::Equal ? 1 : 0) && op >= Op::Equal) return a;
  // Whether exp u underflows or overflows can be told without computing it.
  if (op == Op::Less && number(a) == 0 && is(b, Op::Exp)) {
    return make(Op::Less, {constant(-745.1332191019412), operand(b)});
  }
  if (op == Op::Less && number(b) == kInfinity && is(a, Op::Exp)) {
    return make(Op::LessEqual, {operand(a), constant(709.782712893384)});
  }
  return {};
}

Rewriter::Rewritten Rewriter::where_rule(NodeId condition, NodeId a, NodeId b) {
  if (a == b || range(condition).excludes_zero()) return a;
  if (number(condition)) return number(condition) == 0 ? b : a;
  if (is(condition, Op::Not)) return make(Op::Where, {operand(condition), b, a});
  if (range(condition).boolean() && number(a) == 1 && number(b) == 0) return condition;
  return {};
}

Rewriter::Rewritten Rewriter::gather_rule(NodeId x, NodeId index) {
  const Range known = range(index);
  if (known.nan || !known.whole || known.low < 0 || known.high >= tape_[x].size) return {};
  if (tape_[x].size == 1) return x;
  if (!is(index, Op::Constant)) return {};
  const Array positions = tape_.constant_array(index);
  const std::size_t size = positions.size();
  const auto regather = [&](NodeId from, auto position) {
    Array moved = Array::uninitialised({static_cast<std::int64_t>(size)});
    std::ranges::transform(positions.elements(), moved.fill_span().begin(), position);
    const NodeId new_index = constant(moved);
    return structured(Op::Gather, tape_[new_index].size, std::array{from, new_index}, {});
  };

  bool identity = size == tape_[x].size;
  for (std::size_t i = 0; identity && i < size; ++i) {
    identity = positions[i] == static_cast<double>(i);
  }
  if (identity) return x;
  if (is(x, Op::Gather) && is(operand(x, 1), Op::Constant)) {
    const Array inner = tape_.constant_array(operand(x, 1));
    return regather(operand(x), [&](double at) { return inner[static_cast<std::size_t>(at)]; });
  }
  if (!is(x, Op::Concat)) return {};
  std::vector<std::size_t>& starts = piece_starts_[x];
  if (starts.empty()) {
    starts.push_back(0);
    for (const NodeId piece : tape_.operands(x))
      starts.push_back(starts.back() + tape_[piece].size);
  }
  const auto after = std::ranges::upper_bound(starts, static_cast<std::size_t>(known.low));
  if (known.high >= static_cast<double>(*after)) return {};
  const auto start = static_cast<double>(after[-1]);
  return regather(tape_.operands(x)[after - starts.begin() - 1],
                  [start](double at) { return at - start; });
}

}  // namespace worldfork

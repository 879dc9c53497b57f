#include "dist/support.hpp"

#include "worldfork/dist/formula.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

Expr all_of_event(Expr truths, int event_rank) {
  for (int axis = 0; axis < event_rank; ++axis) truths = all(truths, -1);
  return truths;
}

Expr is_near_one(const Expr& x) { return abs(x - 1.0) < kRoundingTolerance; }

Expr extreme(const Expr& a, const Expr& b, double end) {
  const auto is = [](const Expr& x, double value) {
    return x.is_concrete() && x.shape().rank() == 0 && x.item() == value;
  };
  if (is(a, end) || is(b, -end)) return a;
  if (is(b, end) || is(a, -end)) return b;
  return end > 0 ? maximum(a, b) : minimum(a, b);
}

}  // namespace

Expr contains(const Support& support, const Expr& value, int event_rank) {
  const auto bounded = [&] { return value >= support.low && value <= support.high; };
  switch (support.kind) {
    case Support::Kind::Real:
    case Support::Kind::Mixed:
      return all_of_event(bounded(), event_rank);
    case Support::Kind::Integer:
      return all_of_event(bounded() && formula::is_whole(value), event_rank);
    case Support::Kind::Point:
      return all_of_event(value == support.low, event_rank);
    case Support::Kind::Simplex:
      return all_of_event(is_simplex(value), event_rank - 1);
    case Support::Kind::Ordered:
      return all_of_event(all(bounded(), -1) && is_increasing(value), event_rank - 1);
    case Support::Kind::Counts:
      return all_of_event(all(formula::is_count(value), -1) && sum(value, -1) == support.high,
                          event_rank - 1);
    case Support::Kind::CorrelationFactor:
      return all_of_event(is_factor(value) && all(is_near_one(sum(value * value, -1)), -1),
                          event_rank - 2);
    case Support::Kind::PositiveDefinite:
      break;
  }
  return all_of_event(
      is_symmetric(value) && all(formula::is_positive(diagonal(cholesky(value))), -1),
      event_rank - 2);
}

Expr interior(const Support& support, const Shape& event) {
  if (support.kind == Support::Kind::Counts) {
    return unsqueeze(support.high) * (Expr(Array::range(event[-1])) == 0);
  }
  const Shape shape = broadcast(broadcast(support.low.shape(), support.high.shape()), event);
  if (!is_transformable(support)) {
    return broadcast_to(formula::clamp(Expr(0), support.low, support.high), shape);
  }
  const Shape flat{static_cast<std::int64_t>(unconstrained_size(support, shape))};
  return constrain(support, Array::full(flat, 0), shape).value;
}

Expr is_simplex(const Expr& x) { return all(x >= 0.0, -1) && is_near_one(sum(x, -1)); }

Expr is_increasing(const Expr& x) {
  const std::int64_t length = x.shape()[-1];
  if (length < 2) return true;
  return all(slice(x, 0, length - 1) <= slice(x, 1, length), -1);
}

Expr is_symmetric(const Expr& matrix) {
  const Expr scales = unsqueeze(sqrt(abs(diagonal(matrix))));
  return all_of_event(
      abs(matrix - transpose(matrix)) <= kRoundingTolerance * scales * transpose(scales), 2);
}

Expr is_factor(const Expr& matrix) {
  const Expr limit = where(diagonal_offsets(matrix.shape()[-1]) > 0, 0.0, formula::kLargest);
  return all_of_event(abs(matrix) <= limit, 2) && all(diagonal(matrix) > 0.0, -1);
}

Expr highest(const Expr& a, const Expr& b) { return extreme(a, b, kInfinity); }
Expr lowest(const Expr& a, const Expr& b) { return extreme(a, b, -kInfinity); }

Shape ones(int rank) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(1);
  return shape;
}

Expr column(const Expr& x, std::int64_t index) {
  return slice(x, index, index + 1).reshaped(leading(x.shape(), 1));
}

Expr prepend(double first, const Expr& x) {
  const Expr end = Array::full(leading(x.shape(), 1) + Shape{1}, first);
  return x.size() == 0 ? end : concatenate(std::array{end, x}, -1);
}

Expr append(const Expr& x, double last) {
  const Expr end = Array::full(leading(x.shape(), 1) + Shape{1}, last);
  return x.size() == 0 ? end : concatenate(std::array{x, end}, -1);
}

Expr suffix_sums(const Expr& x) {
  const std::int64_t length = x.shape()[-1];
  const Expr places = Array::range(x.size()).reshaped(x.shape());
  const Expr reversal = places + (length - 1) - 2 * Expr(Array::range(length));
  return gather(cumsum(gather(x, reversal), -1), reversal);
}

Expr diagonal_offsets(std::int64_t size) {
  const Expr numbers = Array::range(size);
  return numbers - unsqueeze(numbers);
}

}  // namespace worldfork

// Bounds use exp and the logistic function. A simplex uses the isometric log ratio (Egozcue and
// others 2003), a correlation factor uses canonical partial correlations (Lewandowski, Kurowicka
// and Joe 2009), and a positive-definite matrix uses its Cholesky factor with a logarithmic
// diagonal.
#include "worldfork/dist/transform.hpp"

#include "dist/support.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/formula.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

using formula::choose;
using formula::settled;
using Kind = Support::Kind;

/// Elementwise bounds, either of which may be absent.
struct Interval {
  Expr low;
  Expr high;
  Expr has_low = low > -kInfinity;
  Expr has_high = high < kInfinity;

  Expr select(const auto& both, const auto& only_low, const auto& only_high,
              const auto& neither) const {
    return choose(
        has_low, [&] { return choose(has_high, both, only_low); },
        [&] { return choose(has_high, only_high, neither); });
  }

  Constrained constrain(const Expr& theta) const {
    const auto same = [&] { return theta; };
    const Expr value =
        select([&] { return low + (high - low) * expit(theta); }, [&] { return low + exp(theta); },
               [&] { return high - exp(theta); }, same);
    if (settled(has_low) == false && settled(has_high) == false) return {value, 0.0};
    const Expr terms = select([&] { return log(high - low) + theta - 2.0 * softplus(theta); }, same,
                              same, [] { return 0.0; });
    return {value, sum(terms)};
  }

  Expr unconstrain(const Expr& x) const {
    return select([&] { return log(x - low) - log(high - x); }, [&] { return log(x - low); },
                  [&] { return log(high - x); }, [&] { return x; });
  }
};

/// The room that each entry of an ordered vector has, given the entry before it.
class OrderedRoom {
 public:
  OrderedRoom(const Support& support, const Shape& shape)
      : lows_(broadcast_to(support.low, shape)), highs_(shape[-1]) {
    const Expr highs = broadcast_to(support.high, shape);
    for (std::int64_t k = shape[-1] - 1; k >= 0; --k) {
      highs_[k] = k + 1 == shape[-1] ? column(highs, k) : minimum(column(highs, k), highs_[k + 1]);
    }
    same_low_ = support.low.size() == 1;
  }

  Interval at(std::int64_t k, const Expr& previous) const {
    if (k == 0) return {column(lows_, 0), highs_[0]};
    return {same_low_ ? previous : maximum(previous, column(lows_, k)), highs_[k], true};
  }
  /// Makes θ = 0 space the entries evenly below an upper bound.
  Expr shift(std::int64_t k) const {
    return where(highs_[k] < kInfinity, log(static_cast<double>(highs_.size() - k)), 0.0);
  }

 private:
  Expr lows_;
  std::vector<Expr> highs_;
  bool same_low_;
};

Constrained constrain_ordered(const Support& support, const Expr& theta) {
  const OrderedRoom room(support, theta.shape());
  std::vector<Expr> entries;
  Constrained last;
  Expr log_jacobian = 0.0;
  for (std::int64_t k = 0; k < theta.shape()[-1]; ++k) {
    last = room.at(k, last.value).constrain(column(theta, k) - room.shift(k));
    entries.push_back(last.value);
    log_jacobian += last.log_jacobian;
  }
  return {stack(entries, -1), log_jacobian};
}

Expr unconstrain_ordered(const Support& support, const Expr& x) {
  const OrderedRoom room(support, x.shape());
  std::vector<Expr> entries;
  Expr previous;
  for (std::int64_t k = 0; k < x.shape()[-1]; ++k) {
    entries.push_back(room.at(k, previous).unconstrain(column(x, k)) + room.shift(k));
    previous = column(x, k);
  }
  return stack(entries, -1);
}

/// The lengths of Helmert's contrasts among `size` entries.
Expr contrast_norms(std::int64_t size) {
  const Expr i = Expr(Array::range(size - 1)) + 1.0;
  return sqrt(i * (i + 1.0));
}

Constrained constrain_simplex(const Expr& theta) {
  const std::int64_t size = theta.shape()[-1] + 1;
  const Expr steps = prepend(0, theta / contrast_norms(size));
  const Expr logits = -(cumsum(steps, -1) + Array::range(size) * steps);
  const Expr logs = logits - unsqueeze(logsumexp(logits, -1));
  const auto rows = static_cast<double>(leading(theta.shape(), 1).size());
  return {exp(logs), sum(logs) + 0.5 * rows * log(static_cast<double>(size))};
}

Expr unconstrain_simplex(const Expr& x) {
  const std::int64_t size = x.shape()[-1];
  const Expr logs = log(x);
  const Expr contrasts = cumsum(logs, -1) - (Expr(Array::range(size)) + 1.0) * logs;
  return slice(contrasts, 1, size) / contrast_norms(size);
}

/// The entries of square matrices up to diagonal `last`: 0 for the main one, -1 for the one below.
class Triangle {
 public:
  Triangle(const Shape& shape, int last) : shape_(shape) {
    inside_ = broadcast_to(diagonal_offsets(shape[-1]) <= last, shape).array();
  }

  /// With zeros elsewhere.
  Expr fill(const Expr& theta) const {
    const Expr inside = inside_.reshaped({static_cast<std::int64_t>(inside_.size())});
    const Expr padded = prepend(0, theta.reshaped({static_cast<std::int64_t>(theta.size())}));
    return gather(padded, cumsum(inside, 0) * inside).reshaped(shape_);
  }
  Expr extract(const Expr& matrices) const {
    std::vector<double> places;
    for (std::size_t i = 0; i < inside_.size(); ++i) {
      if (inside_[i] != 0) places.push_back(static_cast<double>(i));
    }
    return gather(matrices, Array(places));
  }

 private:
  Shape shape_;
  Array inside_;
};

Constrained constrain_correlation(const Expr& theta, const Shape& shape) {
  const Expr offsets = diagonal_offsets(shape[-1]);
  const Expr angles = Triangle(shape, -1).fill(theta);
  const Expr log_sech = formula::kLog2 - angles - softplus(-2.0 * angles);
  const Expr log_room = cumsum(log_sech, -1) - log_sech;
  return {(tanh(angles) + (offsets == 0)) * exp(log_room),
          sum((offsets < 0) * (2.0 * log_sech + log_room))};
}

Expr unconstrain_correlation(const Expr& factor) {
  return Triangle(factor.shape(), -1).extract(atanh(factor / sqrt(suffix_sums(factor * factor))));
}

Constrained constrain_positive_definite(const Expr& theta, const Shape& shape) {
  const std::int64_t size = shape[-1];
  const Expr entries = Triangle(shape, 0).fill(theta);
  const Expr factor = where(diagonal_offsets(size) == 0, exp(entries), entries);
  const Expr powers = (size + 1) - Expr(Array::range(size));
  return {matmul(factor, transpose(factor)), sum(powers * diagonal(entries) + formula::kLog2)};
}

Expr unconstrain_positive_definite(const Expr& matrix) {
  const Expr factor = cholesky(matrix);
  const Expr on_diagonal = diagonal_offsets(matrix.shape()[-1]) == 0;
  return Triangle(matrix.shape(), 0).extract(where(on_diagonal, log(factor), factor));
}

Expr unconstrain_events(const Support& support, const Expr& value) {
  const auto checked = [&](const Expr& theta) {
    return where(contains(support, value, value.shape().rank()), theta, kNaN);
  };
  switch (support.kind) {
    case Kind::Ordered:
      return unconstrain_ordered(support, value);
    case Kind::Simplex:
      return checked(unconstrain_simplex(value));
    case Kind::CorrelationFactor:
      return checked(unconstrain_correlation(value));
    case Kind::PositiveDefinite:
      return checked(unconstrain_positive_definite(value));
    default:
      return Interval{support.low, support.high}.unconstrain(value);
  }
}

}  // namespace

bool is_transformable(const Support& support) {
  return support.kind != Kind::Integer && support.kind != Kind::Counts &&
         support.kind != Kind::Mixed;
}

std::size_t unconstrained_size(const Support& support, const Shape& shape) {
  if (!is_transformable(support)) {
    fail(Cause::Unsupported, "a distribution with discrete values has no unconstrained form");
  }
  switch (support.kind) {
    case Kind::Point:
      return 0;
    case Kind::Simplex:
      return leading(shape, 1).size() * (shape[-1] - 1);
    case Kind::CorrelationFactor:
      return leading(shape, 1).size() * (shape[-1] - 1) / 2;
    case Kind::PositiveDefinite:
      return leading(shape, 1).size() * (shape[-1] + 1) / 2;
    default:
      return shape.size();
  }
}

Constrained constrain(const Support& support, const Expr& theta, const Shape& shape) {
  if (unconstrained_size(support, shape) == 0) {
    return {broadcast_to(support.kind == Kind::Point ? support.low : 1.0, shape), 0.0};
  }
  switch (support.kind) {
    case Kind::Ordered:
      return constrain_ordered(support, theta.reshaped(shape));
    case Kind::Simplex:
      return constrain_simplex(theta.reshaped(leading(shape, 1) + Shape{shape[-1] - 1}));
    case Kind::CorrelationFactor:
      return constrain_correlation(theta, shape);
    case Kind::PositiveDefinite:
      return constrain_positive_definite(theta, shape);
    default:
      return Interval{support.low, support.high}.constrain(theta.reshaped(shape));
  }
}

Expr unconstrain(const Support& support, const Expr& value) {
  const Shape flat{static_cast<std::int64_t>(unconstrained_size(support, value.shape()))};
  if (flat[0] == 0) return Array::full(flat, 0);
  return unconstrain_events(support, value).reshaped(flat).as(DType::Real);
}

}  // namespace worldfork

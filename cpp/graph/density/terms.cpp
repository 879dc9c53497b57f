// A log density as a weighted sum of terms.
//
// Weights flow down from the total through everything linear. So data that only multiply a term are
// summed once and for all, `where(valid, term, -inf)` splits into a term and a condition, and each
// array that is left is reduced by itself: without the rows that have no weight, with duplicate
// rows merged, and from sufficient statistics if it is a square.
#include <algorithm>
#include <map>
#include <utility>

#include "graph/density/conditions.hpp"
#include "graph/density/linear.hpp"
#include "graph/density/passes.hpp"
#include "graph/density/rows.hpp"
#include "graph/intrinsics.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

/// A sum with a constant this large is kept whole: summing its sides apart could lose digits.
constexpr double kLargeConstant = 1e9;
/// A node with more factors than this is not taken apart, so that they cannot multiply.
constexpr std::size_t kMostFactors = 2;

/// `factor` Σ weights[i] x[i], over the nonzero weights. These are concrete, one for all or one
/// each. `factor` is 1, or a number that depends on θ.
struct Weight {
  Expr weights;
  Expr factor = 1.0;

  Weight scaled(const Expr& by) const {
    if (!by.is_concrete()) return {weights, times(factor, by)};
    return {where(weights == 0.0, 0.0, weights * by), factor};
  }
};

bool every(const Expr& condition) { return uniform_value(condition) == 1.0; }
bool is_positive(const Expr& x) {
  return op_of(x) == Op::Exp || (x.is_concrete() && every(x > 0.0));
}

class Terms {
 public:
  explicit Terms(const std::shared_ptr<Tape>& tape) : tape_(tape), conditions_(tape) {}

  Expr reduce(const Expr& log_density) {
    add(log_density, {1.0});
    while (!pending_.empty()) {
      const auto last = pending_.extract(std::prev(pending_.end()));
      const Expr x = value_of(tape_, last.key());
      for (const Weight& weight : last.mapped()) {
        if (last.mapped().size() > kMostFactors || !split(x, weight)) finish(x, weight);
      }
    }
    return plus(plus(total_, constant_), conditions_.log_indicator());
  }

 private:
  std::vector<Expr> operands(const Expr& x) const { return operands_of(tape_, x.node()); }

  void add(const Expr& x, Weight weight) {
    if (const auto uniform = uniform_value(weight.weights)) weight.weights = *uniform;
    if (x.size() == 0 || uniform_value(weight.weights) == 0.0) return;
    if (x.is_concrete()) {
      const Expr total = sum(weight.scaled(x).weights);
      if (!weight.factor.is_concrete()) return add(weight.factor, {total});
      constant_ += total;
      return;
    }
    std::vector<Weight>& known = pending_[x.node()];
    const auto same = std::ranges::find_if(known, [&](const Weight& other) {
      return other.factor.is_concrete()
                 ? weight.factor.is_concrete()
                 : !weight.factor.is_concrete() && other.factor.node() == weight.factor.node();
    });
    if (same == known.end()) {
      known.push_back(std::move(weight));
    } else {
      same->weights += weight.weights;
    }
  }

  /// As `add`, where `x` has one element or `size`.
  void add_broadcast(const Expr& x, const Weight& weight, std::size_t size) {
    add(x, x.size() == size ? weight : Weight{sum(spread(weight.weights, size)), weight.factor});
  }

  bool split(const Expr& x, const Weight& weight) {
    const Op op = op_of(x);
    const std::size_t size = x.size();
    const std::vector<Expr> parts = operands(x);
    if (is_elementwise(op)) return split_elementwise(op, parts, weight, size);
    if (op == Op::Concat) {
      for (std::size_t first = 0; const Expr& part : parts) {
        add(part, {take(weight.weights, positions(first, part.size())), weight.factor});
        first += part.size();
      }
    } else if (op == Op::Sum) {
      if (weight.weights.size() > 1 && is_product_of_latents(parts[0])) return false;
      Indices rows(weight.weights.size() == 1 ? 1 : parts[0].size());
      for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = i * size / rows.size();
      add(parts[0], {take(weight.weights, rows), weight.factor});
    } else if (size > 1 && as_known_gather(x) && parts[0].size() <= kManyRows * size) {
      add(parts[0], {scatter(weight.weights, parts[1], parts[0].size()), weight.factor});
    } else if (const auto product = as_data_product(x)) {
      const Array weights = spread(weight.weights, size).array();
      std::vector<double> totals(product->vector.size());
      for (std::size_t row = 0; row < size; ++row) {
        for (std::size_t k = 0; weights[row] != 0 && k < totals.size(); ++k)
          totals[k] += weights[row] * product->at(row, k);
      }
      add(product->vector, {constant(totals), weight.factor});
    } else if (const auto sides = as_data_matrix_product(x);
               sides && every(abs(sides->first) < kInfinity)) {
      const Expr weights = spread(weight.weights, size)
                               .reshaped({sides->first.shape()[0], sides->second.shape()[1]});
      add(sides->second, {flatten(matmul(transpose(sides->first), weights)), weight.factor});
    } else {
      return false;
    }
    return true;
  }

  bool split_elementwise(Op op, std::span<const Expr> x, const Weight& weight, std::size_t size) {
    const auto is_large = [](const Expr& part) {
      return part.is_concrete() && !every(abs(part) < kLargeConstant || !(abs(part) < kInfinity));
    };
    const auto is_factor = [&](const Expr& part) {
      return part.is_concrete() ? every(abs(part) < kInfinity) : part.size() < size;
    };
    switch (op) {
      case Op::Negate:
        add(x[0], weight.scaled(-1.0));
        return true;
      case Op::Add:
      case Op::Subtract:
        if (is_large(x[0]) || is_large(x[1])) return false;
        add_broadcast(x[0], weight, size);
        add_broadcast(x[1], op == Op::Add ? weight : weight.scaled(-1.0), size);
        return true;
      case Op::Multiply:
        for (const std::size_t k : {1, 0}) {
          if (!is_factor(x[k])) continue;
          const bool data_first = x[1 - k].is_concrete() && is_factor(x[1 - k]);
          add_broadcast(x[data_first ? k : 1 - k], weight.scaled(x[data_first ? 1 - k : k]), size);
          return true;
        }
        return false;
      case Op::Divide:
        if (x[1].size() == size && !x[1].is_concrete()) return false;
        add_broadcast(x[0], weight.scaled(1.0 / x[1]), size);
        return true;
      case Op::Xlogy:
      case Op::Xlog1py:
        if (!x[0].is_concrete()) return false;
        if (op == Op::Xlogy && has_exponential_numerator(x[1])) {
          const std::vector<Expr> parts = operands(x[1]);
          add_broadcast(log(parts[0]), weight.scaled(x[0]), size);
          add_broadcast(xlogy(x[0], parts[1]), weight.scaled(-1.0), size);
          return true;
        }
        // Leaving out a few rows would compute the others twice, once for each term that has them.
        if (2 * sum(x[0] != 0.0).item() > static_cast<double>(size) && !is_exponential(x[1]))
          return false;
        add_broadcast(op == Op::Xlogy ? log(x[1]) : log1p(x[1]), weight.scaled(x[0]), size);
        return true;
      case Op::Log:
        return split_logarithm(x[0], weight);
      case Op::Where:
        return split_choice(x, weight, size);
      default:
        return false;
    }
  }

  /// Such a product cannot be taken further apart, so each of its terms would need a weight.
  bool is_product_of_latents(const Expr& x) const {
    if (op_of(x) != Op::Multiply) return false;
    const std::vector<Expr> parts = operands(x);
    const auto is_long = [](const Expr& part) { return !part.is_concrete() && part.size() > 1; };
    return std::ranges::all_of(parts, is_long) && parts[0].node() != parts[1].node();
  }

  /// Whether `x` is a long quotient of exp(u), perhaps times positive data.
  bool has_exponential_numerator(const Expr& x) const {
    if (op_of(x) != Op::Divide || x.size() < kManyRows) return false;
    const Expr top = operands(x)[0];
    return op_of(top) == Op::Exp ||
           (op_of(top) == Op::Multiply && std::ranges::all_of(operands(top), is_positive));
  }

  /// Whether its logarithm needs no logarithm of θ.
  bool is_exponential(const Expr& x) const {
    const auto is_plain = [](const Expr& part) {
      return part.is_concrete() || op_of(part) == Op::Exp;
    };
    return op_of(x) == Op::Exp ||
           (op_of(x) == Op::Multiply && std::ranges::all_of(operands(x), is_plain));
  }

  bool split_logarithm(const Expr& x, const Weight& weight) {
    if (op_of(x) == Op::Exp) {
      add(operands(x)[0], weight);
    } else if (const auto square = square_of(x)) {
      add(log(*square), weight.scaled(0.5));
    } else if (op_of(x) == Op::Multiply) {
      // log(a b) = log a + log b where one of them is positive.
      const std::vector<Expr> parts = operands(x);
      if (x.size() == 1 || std::ranges::none_of(parts, is_positive)) return false;
      for (const Expr& part : parts) add_broadcast(log(part), weight, x.size());
    } else {
      return false;
    }
    return true;
  }

  bool split_choice(std::span<const Expr> x, const Weight& weight, std::size_t size) {
    if (x[0].is_concrete()) {
      add_broadcast(x[1], weight.scaled(x[0] != 0.0), size);
      add_broadcast(x[2], weight.scaled(x[0] == 0.0), size);
      return true;
    }
    if (!weight.factor.is_concrete() || !every(weight.weights >= 0.0)) return false;
    for (const std::size_t k : {1, 2}) {
      if (!x[k].is_concrete() || !every(!(x[k] > -kInfinity))) continue;
      const bool all_rows = every(weight.weights > 0.0);
      conditions_.require(all_rows ? x[0] : take_rows(x[0], weighted_rows(weight.weights)), k == 2);
      add_broadcast(x[3 - k], weight, size);
      return true;
    }
    return false;
  }

  /// v, where `x` is sqrt(v), or a few such arrays and non-negative data end to end.
  std::optional<Expr> square_of(const Expr& x) const {
    if (op_of(x) == Op::Sqrt) return operands(x)[0];
    if (op_of(x) != Op::Concat) return {};
    std::vector<Expr> pieces = operands(x);
    for (Expr& piece : pieces) {
      if (op_of(piece) != Op::Sqrt && !(piece.is_concrete() && every(piece >= 0.0))) return {};
      piece = piece.is_concrete() ? piece * piece : operands(piece)[0];
    }
    return join(pieces);
  }

  /// The factors of `x`, if they are an array of positive data and a single number.
  std::optional<std::pair<Expr, Expr>> data_and_number(const Expr& x) const {
    if (op_of(x) != Op::Multiply || x.size() < kManyRows) return {};
    const std::vector<Expr> parts = operands(x);
    if (parts[0].size() > 1 || !parts[1].is_concrete() || !every(parts[1] > 1e-100)) return {};
    return std::pair(parts[1], parts[0]);
  }

  static Indices weighted_rows(const Expr& weights) {
    Indices rows = positions(0, weights.size());
    std::erase_if(rows, [&](std::uint32_t row) { return weights.array()[row] == 0; });
    return rows;
  }

  void finish(Expr x, Weight weight) {
    if (!every(weight.weights != 0.0)) {
      const Indices rows = weighted_rows(weight.weights);
      if (rows.empty()) return;
      x = spread(x.size() < kManyRows ? take(x, rows) : take_rows(x, rows), rows.size());
      weight.weights = take(weight.weights, rows);
    }
    if (op_of(x) == Op::Multiply && x.size() > 1) {
      const std::vector<Expr> parts = operands(x);
      const bool square =
          !parts[0].is_concrete() && !parts[1].is_concrete() && parts[0].node() == parts[1].node();
      if (square && finish_square(parts[0], x, weight)) return;
    }
    if (const auto duplicates = duplicate_rows(x)) {
      const Indices& rows = duplicates->first_rows;
      weight.weights = scatter(weight.weights, from_indices(duplicates->of_row), rows.size());
      x = spread(take_rows(x, rows), rows.size());
    }
    const auto uniform = uniform_value(weight.weights);
    emit(sum(uniform ? x : weight.weights * x), {uniform.value_or(1), weight.factor});
  }

  /// Takes a common scale out of `root`, and reduces what is left. Otherwise it updates `square`.
  bool finish_square(Expr root, Expr& square, Weight& weight) {
    while (op_of(root) == Op::Multiply || op_of(root) == Op::Divide) {
      const std::vector<Expr> parts = operands(root);
      const bool divides = op_of(root) == Op::Divide;
      const std::size_t k = divides || parts[1].size() == 1 ? 1 : 0;
      if (const auto factors = divides ? data_and_number(parts[1]) : std::nullopt) {
        root = parts[0] * (1.0 / factors->first) / factors->second;
        continue;
      }
      if (parts[k].size() > 1) {
        const auto variance = divides ? square_of(parts[1]) : std::nullopt;
        if (!variance) break;
        square = parts[0] * parts[0] / *variance;
        return false;
      }
      const Expr scale = divides ? 1.0 / parts[k] : parts[k];
      weight = weight.scaled(scale * scale);
      root = parts[1 - k];
    }
    square = root * root;
    const double sign = weight.weights.array()[0] < 0 ? -1 : 1;
    const Expr weights = sign * weight.weights;
    const auto reduced = every(weights > 0.0) ? sum_of_squares(root, weights) : std::nullopt;
    if (reduced) emit(*reduced, {sign, weight.factor});
    return reduced.has_value();
  }

  void emit(const Expr& term, const Weight& weight) {
    total_ = plus(total_, times(times(weight.weights, weight.factor), term));
  }

  std::shared_ptr<Tape> tape_;
  Conditions conditions_;
  std::map<NodeId, std::vector<Weight>> pending_;
  Expr total_ = 0.0;
  Expr constant_ = 0.0;
};

}  // namespace

Formula reduce_terms(const Formula& formula) {
  Formula result{formula.theta, {}};
  for (const Expr& output : formula.outputs)
    result.outputs.push_back(Terms(formula.tape()).reduce(output));
  return result;
}

}  // namespace worldfork::joint

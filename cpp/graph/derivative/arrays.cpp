// Adjoints of the row and matrix operations (Giles 2008; Murray 2016 for the Cholesky factor), and
// of calls.
#include <algorithm>
#include <array>
#include <boost/container/small_vector.hpp>
#include <utility>

#include "graph/derivative/rules.hpp"
#include "graph/flat.hpp"
#include "graph/intrinsics.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/lu.hpp"

namespace worldfork::derivative {
namespace {

using namespace flat;

Expr matrices(const Expr& x, std::int64_t rows, std::int64_t columns) {
  return x.reshaped({static_cast<std::int64_t>(x.size()) / (rows * columns), rows, columns});
}

Expr rows_of(const Expr& x, std::int64_t length) {
  return x.reshaped({static_cast<std::int64_t>(x.size()) / length, length});
}

/// Each element, `length` times over.
Expr repeat(const Expr& x, std::size_t length) {
  if (x.size() == 1) return flatten(x);
  Indices index(x.size() * length);
  for (std::size_t i = 0; i < index.size(); ++i) index[i] = i / length;
  return take(x, index);
}

/// Reverses each run of `count` pieces of `width` elements.
Expr reversed(const Expr& x, std::size_t count, std::size_t width = 1) {
  Indices index(x.size());
  for (std::size_t i = 0; i < index.size(); ++i) {
    const std::size_t piece = i / width % count;
    index[i] = i - piece * width + (count - 1 - piece) * width;
  }
  return take(x, index).reshaped(x.shape());
}

/// Solves Lᵀ X = B. With both of its axes reversed, Lᵀ is lower triangular.
Expr solve_transposed(const Expr& lower, const Expr& b) {
  const std::size_t n = b.shape()[1];
  const std::size_t m = b.shape()[2];
  return reversed(solve_lower(reversed(transpose(lower), n * n), reversed(b, n, m)), n, m);
}

/// The lower triangles of `x`, with their diagonals scaled.
Expr lower_part(const Expr& x, double on_diagonal) {
  const std::int64_t n = x.shape()[-1];
  std::vector<double> weights(n * n);
  for (std::int64_t i = 0; i < n; ++i) {
    std::fill_n(weights.begin() + i * n, i, 1.0);
    weights[i * n + i] = on_diagonal;
  }
  return x * Expr(Array(weights, {n, n}));
}

Expr finite_part(const Expr& x) {
  const Expr finite = abs(x) < kInfinity;
  return uniform_value(finite) == 1.0 ? x : where(finite, x, 0.0);
}

Expr product_adjoint(const Expr& x, std::int64_t length) {
  const Expr is_zero = (x == 0.0).as(DType::Real);
  const Expr nonzero = x + is_zero;
  const Expr zeros = repeat(sum(rows_of(is_zero, length), -1), length);
  return where(zeros == is_zero, repeat(product(rows_of(nonzero, length), -1), length) / nonzero,
               0.0);
}

Expr matmul_adjoint(const Dims& dims, bool left, const Expr& other, const Expr& g) {
  const auto [m, k, n] = dims;
  // A vector is its own transpose, so the matrix beside it can stay as it is.
  if (left && m == 1) return matmul(matrices(other, k, n), matrices(g, n, 1));
  if (left) return matmul(matrices(g, m, n), transpose(matrices(other, k, n)));
  if (n == 1) return matmul(matrices(g, 1, m), matrices(other, m, k));
  return matmul(transpose(matrices(other, m, k)), matrices(g, m, n));
}

/// The blocks of the matrices `x` that begin at (`top`, `left`).
Expr block(const Expr& x, std::int64_t top, std::int64_t left, std::int64_t rows,
           std::int64_t columns) {
  return slice(slice(x, top, top + rows, 1), left, left + columns, 2);
}

/// Ā + Āᵀ, for the adjoint Ā of the lower triangle of A = L Lᵀ. Only the lower triangle of `g`
/// counts. Halving a large matrix skips the products of its zeros, which are most of the work.
Expr symmetric_adjoint(const Expr& lower, const Expr& g) {
  constexpr std::int64_t kLargestWhole = 56;
  const std::int64_t n = lower.shape()[-1];
  if (n <= kLargestWhole) {
    const Expr inner = lower_part(matmul(transpose(lower), g), 0.5);
    const Expr both = solve_transposed(lower, transpose(solve_transposed(lower, inner)));
    return both + transpose(both);
  }
  const std::int64_t a = n / 16 * 8, b = n - a;
  const Expr first = block(lower, 0, 0, a, a);
  const Expr below = block(lower, a, 0, b, a);
  const Expr last = symmetric_adjoint(block(lower, a, a, b, b), block(g, a, a, b, b));
  const Expr side = solve_transposed(first, transpose(block(g, a, 0, b, a) - matmul(last, below)));
  const Expr corner = symmetric_adjoint(first, block(g, 0, 0, a, a) - matmul(side, below));
  return concatenate(std::array{concatenate(std::array{corner, side}, 2),
                                concatenate(std::array{transpose(side), last}, 2)},
                     1);
}

Expr cholesky_adjoint(const Expr& lower, const Expr& g) {
  return lower_part(symmetric_adjoint(lower, g), 0.5);
}

/// (operands..., result, result adjoint): the wanted adjoints of a call, end to end.
class CallAdjoint final : public Intrinsic {
 public:
  CallAdjoint(std::shared_ptr<const Function> function, std::vector<bool> wanted)
      : function_(std::move(function)), wanted_(std::move(wanted)) {}

  std::string_view name() const override { return function_->name(); }
  bool concurrent() const override { return function_->concurrent(); }
  void evaluate(Operands operands, std::span<double> result) const override {
    const std::size_t count = wanted_.size();
    boost::container::small_vector<std::span<double>, 32> adjoints(count);
    std::ranges::fill(result, 0.0);
    const auto seed = operands[count + 1];
    if (std::ranges::all_of(seed, [](double g) { return g == 0; })) return;
    for (std::size_t k = 0; k < count; ++k) {
      adjoints[k] = result.first(wanted_[k] ? operands[k].size() : 0);
      result = result.subspan(adjoints[k].size());
    }
    function_->pull_back(operands.first(count), operands[count], seed, {adjoints.data(), count});
  }

 private:
  std::shared_ptr<const Function> function_;
  std::vector<bool> wanted_;
};

std::vector<std::optional<Expr>> recurrence_adjoints(const Recurrence& recurrence,
                                                     std::span<const Expr> x, const Expr& y,
                                                     const Expr& g, bool masked) {
  std::vector<Expr> operands{g};
  for (const Expr& a : x.subspan(1)) operands.push_back(masked ? finite_part(a) : a);
  const Expr flow =
      call(std::make_shared<Recurrence>(recurrence.parents(), true), operands, y.shape());
  const Expr padded = join(std::array<Expr, 2>{0.0, masked ? finite_part(y) : y});
  const std::size_t order = x.size() - 1;

  std::vector<std::optional<Expr>> adjoints{flow};
  for (std::size_t k = 0; k < order; ++k) {
    Indices parents(y.size());
    for (std::size_t i = 0; i < y.size(); ++i) parents[i] = recurrence.parents()[i * order + k] + 1;
    adjoints.emplace_back(flow * take(padded, parents));
  }
  for (std::size_t k = 0; k <= order; ++k) {
    if (x[k].size() == 1) adjoints[k] = sum(*adjoints[k]);
  }
  return adjoints;
}

/// `x` is the matrices, their factors, and for a solve its right side.
std::vector<std::optional<Expr>> lu_adjoints(Lu::Part part, std::span<const Expr> x, const Expr& y,
                                             const Expr& g, bool masked) {
  if (x[0].size() == 0) return std::vector<std::optional<Expr>>(x.size());
  const auto n = static_cast<std::int64_t>(Lu::order(x[0].size(), x[1].size()));
  const std::int64_t count = static_cast<std::int64_t>(x[0].size()) / (n * n);
  const auto solved = [&](Lu::Part how, const Expr& b) {
    return Lu::record(how, std::array{x[0], x[1], b}, b.shape());
  };
  if (part == Lu::Part::Determinant) {
    const Expr identity = Expr(Array::range(n)) == unsqueeze(Array::range(n));
    const Expr inverse = solved(Lu::Part::Solve, broadcast_to(identity, {count, n, n}));
    const Expr seed = repeat(take(g, positions(1, count, 2)), n * n);
    return {where(seed == 0.0, 0.0, seed * flatten(transpose(inverse))), std::nullopt};
  }
  const std::int64_t m = static_cast<std::int64_t>(y.size()) / (count * n);
  const auto cleaned = [&](const Expr& value) {
    return matrices(masked ? finite_part(value) : value, n, m);
  };
  const bool plain = part == Lu::Part::Solve;
  const Expr back =
      cleaned(solved(plain ? Lu::Part::SolveTransposed : Lu::Part::Solve, spread(g, y.size())));
  return {
      flatten(plain ? matmul(-back, transpose(cleaned(y))) : matmul(cleaned(y), transpose(-back))),
      std::nullopt, flatten(back)};
}

}  // namespace

Expr array_adjoint(const Node& node, std::size_t k, std::span<const Expr> x, const Expr& y,
                   const Expr& g, bool masked) {
  const std::int64_t n = node.dims[0];
  const auto cleaned = [&](const Expr& value) {
    return flatten(masked ? finite_part(value) : value);
  };
  if (node.op == Op::Sum) return repeat(g, n);
  if (node.op == Op::Product) return repeat(g, n) * cleaned(product_adjoint(x[0], n));
  if (node.op == Op::Max) {
    const Expr hit = (x[0] == repeat(y, n)).as(DType::Real);
    return where(hit, repeat(g / flatten(sum(rows_of(hit, n), -1)), n), 0.0);
  }

  const Expr whole = spread(g, node.size);
  if (node.op == Op::Cumsum)
    return flatten(reversed(cumsum(reversed(rows_of(whole, n), n), -1), n));
  if (node.op == Op::MatMul)
    return flatten(matmul_adjoint(node.dims, k == 0, cleaned(x[1 - k]), whole));
  if (node.op == Op::Cholesky) {
    return cleaned(cholesky_adjoint(matrices(y, n, n), matrices(whole, n, n)));
  }
  const std::int64_t m = node.dims[1];
  Expr flow = cleaned(solve_transposed(matrices(x[0], n, n), matrices(whole, n, m)));
  if (k == 1) return flow;
  return -flatten(
      lower_part(matmul(matrices(flow, n, m), transpose(matrices(cleaned(y), n, m))), 1));
}

Expr matrix_adjoint(std::size_t k, std::span<const Expr> vectors, std::span<const Expr> g,
                    bool masked) {
  const Expr all = rows_of(join(vectors), static_cast<std::int64_t>(vectors[0].size()));
  const Expr factors = masked ? finite_part(all) : all;
  const Expr flows = rows_of(join(g), static_cast<std::int64_t>(g[0].size()));
  return flatten(k == 0 ? matmul(transpose(flows), factors) : matmul(transpose(factors), flows));
}

std::vector<std::optional<Expr>> call_adjoints(const std::shared_ptr<const Function>& function,
                                               std::span<const Expr> x, const Expr& y,
                                               const Expr& g, const std::vector<bool>& wanted,
                                               bool masked) {
  std::vector<std::optional<Expr>> adjoints(x.size());
  if (dynamic_cast<const Within*>(function.get())) return adjoints;
  if (dynamic_cast<const LogSumExp*>(function.get())) {
    return {call(std::make_shared<Shares>(), std::array{x[0], y, g}, x[0].shape())};
  }
  if (const auto* lu = dynamic_cast<const Lu*>(function.get()))
    return lu_adjoints(lu->part(), x, y, g, masked);
  if (const auto* dots = dynamic_cast<const RowDots*>(function.get())) {
    Pairs pairs = dots->pairs();
    for (std::size_t k = 0; k < 2; ++k, std::swap(pairs.first, pairs.second)) {
      if (wanted[k])
        adjoints[k] =
            call(std::make_shared<RowUpdates>(pairs), std::array{g, x[1 - k]}, x[k].shape());
    }
    return adjoints;
  }
  const auto* recurrence = dynamic_cast<const Recurrence*>(function.get());
  if (recurrence && !recurrence->transposed())
    return recurrence_adjoints(*recurrence, x, y, g, masked);

  std::vector<Expr> operands(x.begin(), x.end());
  operands.push_back(y);
  operands.push_back(spread(g, y.size()));
  std::size_t size = 0;
  for (std::size_t k = 0; k < x.size(); ++k) size += wanted[k] ? x[k].size() : 0;
  const Expr all = call(std::make_shared<CallAdjoint>(function, wanted), operands, shape_of(size));
  for (std::size_t k = 0, first = 0; k < x.size(); ++k) {
    if (!wanted[k]) continue;
    adjoints[k] = take(all, positions(first, x[k].size()));
    first += x[k].size();
  }
  return adjoints;
}

}  // namespace worldfork::derivative

// A small system is recorded as the steps of its elimination, which run on many particles at once.
#include "worldfork/expr/lu.hpp"

#include <Eigen/LU>
#include <array>
#include <utility>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Matrix `index` of a batch.
Eigen::Map<const Matrix> at(std::span<const double> batch, std::size_t index, Eigen::Index rows,
                            Eigen::Index columns) {
  return {batch.data() + index * rows * columns, rows, columns};
}
Eigen::Map<Matrix> at(std::span<double> batch, std::size_t index, Eigen::Index rows,
                      Eigen::Index columns) {
  return {batch.data() + index * rows * columns, rows, columns};
}

void factorise(const Eigen::Map<const Matrix>& a, Eigen::Map<Matrix> factors) {
  const Eigen::Index n = a.rows();
  const Eigen::PartialPivLU<Matrix> lu(a);
  factors.topRows(n) = lu.matrixLU();
  Eigen::VectorXi destinations = lu.permutationP().indices();
  for (Eigen::Index k = 0; k < n; ++k) {
    Eigen::Index row = k;
    while (destinations[row] != k) ++row;
    std::swap(destinations[k], destinations[row]);
    factors(n, k) = static_cast<double>(row);
  }
}

/// Turns the right side into the solution.
void substitute(const Eigen::Map<const Matrix>& factors, bool transposed, Eigen::Map<Matrix> x) {
  const Eigen::Index n = x.rows();
  const auto exchange = [&](Eigen::Index k) {
    x.row(k).swap(x.row(static_cast<Eigen::Index>(factors(n, k))));
  };
  if (transposed) {
    factors.topRows(n).transpose().triangularView<Eigen::Lower>().solveInPlace(x);
    factors.topRows(n).transpose().triangularView<Eigen::UnitUpper>().solveInPlace(x);
    for (Eigen::Index k = n; k-- > 0;) exchange(k);
  } else {
    for (Eigen::Index k = 0; k < n; ++k) exchange(k);
    factors.topRows(n).triangularView<Eigen::UnitLower>().solveInPlace(x);
    factors.topRows(n).triangularView<Eigen::Upper>().solveInPlace(x);
  }
}

void determinant(const Eigen::Map<const Matrix>& factors, std::span<double> result) {
  const Eigen::Index n = factors.cols();
  result[0] = 1;
  result[1] = 0;
  for (Eigen::Index k = 0; k < n; ++k) {
    result[0] *= sign(factors(k, k)) * (factors(n, k) == static_cast<double>(k) ? 1 : -1);
    result[1] += log(abs(factors(k, k)));
  }
}

/// The axes before the matrix.
Shape batch_of(const Expr& x) { return x.shape().slice(0, x.shape().rank() - 2); }

int order(const Expr& a) {
  if (a.shape().rank() < 2 || a.shape()[-1] != a.shape()[-2]) {
    fail(Cause::Data, "an array of shape ", a.shape(), " is not of square matrices");
  }
  return static_cast<int>(a.shape()[-1]);
}

Expr factors_of(const Expr& a) {
  return Lu::record(Lu::Part::Factors, {&a, 1}, batch_of(a) + Shape{order(a) + 1, order(a)});
}

constexpr int kLargestUnrolled = 4;

/// Gaussian elimination with partial pivoting, on matrices with at least as many columns as rows.
struct Eliminated {
  std::vector<Expr> rows;  ///< Each from its diagonal entry on.
  Expr parity = 1.0;       ///< -1 after an odd number of exchanges.

  explicit Eliminated(const Expr& matrices) {
    const std::int64_t n = matrices.shape()[-2], width = matrices.shape()[-1];
    for (std::int64_t i = 0; i < n; ++i) rows.push_back(slice(matrices, i, i + 1, -2));
    for (std::int64_t k = 0; k < n; ++k) {
      for (std::int64_t i = k + 1; i < n; ++i) {
        const Expr exchange = abs(head(k)) < abs(head(i)), upper = rows[k];
        rows[k] = where(exchange, rows[i], upper);
        rows[i] = where(exchange, upper, rows[i]);
        parity = where(exchange, -parity, parity);
      }
      // Under a pivot of zero there are only zeros.
      const Expr pivot = where(head(k) == 0.0, 1.0, head(k));
      for (std::int64_t i = k + 1; i < n; ++i)
        rows[i] = slice(rows[i], 1, width - k) - head(i) / pivot * slice(rows[k], 1, width - k);
    }
  }

  Expr head(std::int64_t row) const { return slice(rows[row], 0, 1); }
};

Expr unrolled_solve(const Expr& a, const Expr& b) {
  const std::int64_t n = b.shape()[-2], m = b.shape()[-1];
  const Eliminated system(concatenate(std::array{a.as(DType::Real), b.as(DType::Real)}, -1));
  std::vector<Expr> solution(n);
  for (std::int64_t k = n - 1; k >= 0; --k) {
    const Expr& row = system.rows[k];
    Expr rest = slice(row, n - k, n - k + m);
    for (std::int64_t j = k + 1; j < n; ++j)
      rest = rest - slice(row, j - k, j - k + 1) * solution[j];
    solution[k] = rest / system.head(k);
  }
  return concatenate(solution, -2);
}

Expr unrolled_determinant(const Expr& a) {
  const Eliminated system(a.as(DType::Real));
  std::array<Expr, 2> parts{system.parity, 0.0};
  for (std::int64_t k = 0; k < a.shape()[-1]; ++k) {
    parts[0] = parts[0] * sign(system.head(k));
    parts[1] += log(abs(system.head(k)));
  }
  return concatenate(parts, -1).reshaped(batch_of(a) + Shape{2});
}

}  // namespace

Expr Lu::record(Part part, std::span<const Expr> operands, const Shape& shape) {
  static const std::array kParts{std::make_shared<const Lu>(Part::Factors),
                                 std::make_shared<const Lu>(Part::Solve),
                                 std::make_shared<const Lu>(Part::SolveTransposed),
                                 std::make_shared<const Lu>(Part::Determinant)};
  return call(kParts.at(static_cast<std::size_t>(part)), operands, shape);
}

std::string_view Lu::name() const {
  return part_ == Part::Factors ? "lu" : part_ == Part::Determinant ? "slogdet" : "solve";
}

void Lu::evaluate(Operands operands, std::span<double> result) const {
  const std::size_t entries = operands[0].size();
  const auto n = static_cast<Eigen::Index>(
      order(entries, part_ == Part::Factors ? result.size() : operands[1].size()));
  const std::size_t count = n == 0 ? result.size() / 2 : entries / (n * n);
  for (std::size_t i = 0; i < count; ++i) {
    if (part_ == Part::Factors) {
      factorise(at(operands[0], i, n, n), at(result, i, n + 1, n));
    } else if (part_ == Part::Determinant) {
      determinant(at(operands[1], i, n + 1, n), result.subspan(2 * i, 2));
    } else {
      const auto m = static_cast<Eigen::Index>(result.size() / count) / n;
      at(result, i, n, m) = at(operands[2], i, n, m);
      substitute(at(operands[1], i, n + 1, n), part_ == Part::SolveTransposed, at(result, i, n, m));
    }
  }
}

void Lu::pull_back(Operands, std::span<const double>, std::span<const double>,
                   std::span<const std::span<double>>) const {
  fail(Cause::State, "the derivative of '", name(), "' is recorded, not computed");
}

Expr solve(const Expr& a, const Expr& b) {
  const int n = order(a);
  if (b.shape().rank() < 2 || b.shape()[-2] != n) {
    fail(Cause::Data, "cannot solve a system of shape ", a.shape(), " for ", b.shape());
  }
  const int m = static_cast<int>(b.shape()[-1]);
  const Shape batch = broadcast(batch_of(a), batch_of(b));
  const std::array operands{broadcast_to(a, batch + Shape{n, n}),
                            broadcast_to(b, batch + Shape{n, m})};
  if (n > 0 && n <= kLargestUnrolled && m > 0 && !(a.is_concrete() && b.is_concrete()))
    return unrolled_solve(operands[0], operands[1]);
  return Lu::record(Lu::Part::Solve, std::array{operands[0], factors_of(operands[0]), operands[1]},
                    batch + Shape{n, m});
}

Expr signed_log_determinant(const Expr& a) {
  const int n = order(a);
  if (n > 0 && n <= kLargestUnrolled && !a.is_concrete()) return unrolled_determinant(a);
  return Lu::record(Lu::Part::Determinant, std::array{a, factors_of(a)}, batch_of(a) + Shape{2});
}

}  // namespace worldfork

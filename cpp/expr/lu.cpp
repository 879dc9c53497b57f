// The adjoints are those of Giles (2008), "Collected matrix derivative results". A small system is
// recorded as the steps of its elimination, which run on many particles at once.
#include "worldfork/expr/lu.hpp"

#include <Eigen/LU>
#include <array>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Factors = Eigen::PartialPivLU<Matrix>;

/// Matrix `index` of a batch.
Eigen::Map<const Matrix> at(std::span<const double> batch, std::size_t index, int rows,
                            int columns) {
  return {batch.data() + index * rows * columns, rows, columns};
}
Eigen::Map<Matrix> at(std::span<double> batch, std::size_t index, int rows, int columns) {
  return {batch.data() + index * rows * columns, rows, columns};
}

Matrix solved(const Matrix& a, const Matrix& b) { return Factors(a).solve(b); }

class Solve final : public Function {
 public:
  Solve(int n, int m) : n_(n), m_(m) {}
  std::string_view name() const override { return "solve"; }

  void evaluate(Operands operands, std::span<double> result) const override {
    for (std::size_t i = 0; i * n_ * m_ < result.size(); ++i) {
      at(result, i, n_, m_) = solved(at(operands[0], i, n_, n_), at(operands[1], i, n_, m_));
    }
  }

  void pull_back(Operands operands, std::span<const double> result,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override {
    for (std::size_t i = 0; i * n_ * m_ < result.size(); ++i) {
      const Matrix seed = at(result_adjoint, i, n_, m_);
      if (seed.isZero(0)) continue;
      const Matrix back = solved(at(operands[0], i, n_, n_).transpose(), seed);
      if (!adjoints[0].empty()) {
        at(adjoints[0], i, n_, n_).noalias() -= back * at(result, i, n_, m_).transpose();
      }
      if (!adjoints[1].empty()) at(adjoints[1], i, n_, m_) += back;
    }
  }

 private:
  int n_;
  int m_;
};

class SignedLogDeterminant final : public Function {
 public:
  explicit SignedLogDeterminant(int n) : n_(n) {}
  std::string_view name() const override { return "slogdet"; }

  void evaluate(Operands operands, std::span<double> result) const override {
    for (std::size_t i = 0; 2 * i < result.size(); ++i) {
      const Factors factors(Matrix(at(operands[0], i, n_, n_)));
      result[2 * i] = static_cast<double>(factors.permutationP().determinant());
      result[2 * i + 1] = 0;
      for (int k = 0; k < n_; ++k) {
        result[2 * i] *= sign(factors.matrixLU()(k, k));
        result[2 * i + 1] += log(abs(factors.matrixLU()(k, k)));
      }
    }
  }

  void pull_back(Operands operands, std::span<const double> result,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override {
    for (std::size_t i = 0; !adjoints[0].empty() && 2 * i < result.size(); ++i) {
      const double seed = result_adjoint[2 * i + 1];
      if (seed == 0) continue;
      at(adjoints[0], i, n_, n_) +=
          seed * solved(at(operands[0], i, n_, n_).transpose(), Matrix::Identity(n_, n_));
    }
  }

 private:
  int n_;
};

/// The axes before the matrix.
Shape batch_of(const Expr& x) { return x.shape().slice(0, x.shape().rank() - 2); }

int order(const Expr& a) {
  if (a.shape().rank() < 2 || a.shape()[-1] != a.shape()[-2]) {
    fail(Cause::Data, "an array of shape ", a.shape(), " is not of square matrices");
  }
  return static_cast<int>(a.shape()[-1]);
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
  return call(std::make_shared<Solve>(n, m), operands, batch + Shape{n, m});
}

Expr signed_log_determinant(const Expr& a) {
  const int n = order(a);
  if (n > 0 && n <= kLargestUnrolled && !a.is_concrete()) return unrolled_determinant(a);
  return call(std::make_shared<SignedLogDeterminant>(n), std::span(&a, 1), batch_of(a) + Shape{2});
}

}  // namespace worldfork

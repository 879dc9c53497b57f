// The adjoints are those of Giles (2008), "Collected matrix derivative results".
#include "worldfork/expr/lu.hpp"

#include <Eigen/LU>
#include <array>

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
        at(adjoints[0], i, n_, n_) -= back.lazyProduct(at(result, i, n_, m_).transpose());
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
  return call(std::make_shared<Solve>(n, m), operands, batch + Shape{n, m});
}

Expr signed_log_determinant(const Expr& a) {
  const int n = order(a);
  return call(std::make_shared<SignedLogDeterminant>(n), std::span(&a, 1), batch_of(a) + Shape{2});
}

}  // namespace worldfork

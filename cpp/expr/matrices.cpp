#include "expr/matrices.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Core>

#include "worldfork/expr/scalar.hpp"

namespace worldfork {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::Map<const Matrix> matrix(std::span<const double> batch, std::size_t index, int rows,
                                int columns) {
  return {batch.data() + index * rows * columns, rows, columns};
}

/// Calls `fill(index, matrix)` for each matrix of the result.
template <class Fill>
void each_matrix(std::span<double> result, int rows, int columns, const Fill& fill) {
  const std::size_t size = static_cast<std::size_t>(rows) * columns;
  for (std::size_t index = 0; index * size < result.size(); ++index) {
    Eigen::Map<Matrix> out(result.data() + index * size, rows, columns);
    fill(index, out);
  }
}

}  // namespace

void evaluate_matmul(const Dims& dims, Operands operands, std::span<double> result) {
  const int m = dims[0], k = dims[1], n = dims[2];
  each_matrix(result, m, n, [&](std::size_t index, auto& out) {
    out.noalias() = matrix(operands[0], index, m, k) * matrix(operands[1], index, k, n);
  });
}

void evaluate_cholesky(const Dims& dims, Operands operands, std::span<double> result) {
  const int n = dims[0];
  each_matrix(result, n, n, [&](std::size_t index, auto& out) {
    out = matrix(operands[0], index, n, n);
    const Eigen::LLT<Eigen::Ref<Matrix>> in_place(out);
    out.template triangularView<Eigen::StrictlyUpper>().setZero();
    if (in_place.info() != Eigen::Success || out.hasNaN()) out.setConstant(kNaN);
  });
}

void evaluate_solve_lower(const Dims& dims, Operands operands, std::span<double> result) {
  const int n = dims[0], m = dims[1];
  each_matrix(result, n, m, [&](std::size_t index, auto& out) {
    out = matrix(operands[1], index, n, m);
    matrix(operands[0], index, n, n).triangularView<Eigen::Lower>().solveInPlace(out);
  });
}

}  // namespace worldfork

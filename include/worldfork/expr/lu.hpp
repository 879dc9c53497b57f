// General square matrices, by LU factorisation with partial pivoting. The last two axes are the
// matrix, and the others broadcast.
#pragma once

#include "worldfork/expr/expr.hpp"

namespace worldfork {

/// Solves `a` X = `b`, where `b` is a matrix. Not finite where `a` is singular.
Expr solve(const Expr& a, const Expr& b);
/// The determinant's sign and the logarithm of its absolute value, along a last axis of two.
Expr signed_log_determinant(const Expr& a);

/// The calls that those record. There is one of each part, so that all uses of a matrix come to
/// share its factors. Their derivatives are symbolic.
class Lu final : public Function {
 public:
  enum class Part {
    /// (a): for each matrix, L without its diagonal of ones and U in one square, and then for each
    /// step the row that it exchanged with its own.
    Factors,
    Solve,            ///< (a, factors, b).
    SolveTransposed,  ///< (a, factors, b).
    Determinant,      ///< (a, factors).
  };

  explicit Lu(Part part) : part_(part) {}
  static Expr record(Part part, std::span<const Expr> operands, const Shape& shape);
  /// Of the matrices, from the elements in a batch of them and in its factors.
  static std::size_t order(std::size_t entries, std::size_t factors) {
    return entries == 0 ? 0 : entries / (factors - entries);
  }

  Part part() const { return part_; }
  std::string_view name() const override;
  void evaluate(Operands operands, std::span<double> result) const override;
  void pull_back(Operands operands, std::span<const double> result,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const override;

 private:
  Part part_;
};

}  // namespace worldfork

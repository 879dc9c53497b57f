// Operations that no model records, but that derivatives and passes introduce. They are calls, so
// that every pass carries them; `evaluate` is the plain twin of each one's kernel.
#pragma once

#include <cstdint>
#include <vector>

#include "worldfork/expr/expr.hpp"

namespace worldfork {

/// Its derivative, if it has one, is symbolic: see derivative.hpp.
class Intrinsic : public Function {
 public:
  void pull_back(Operands operands, std::span<const double> result,
                 std::span<const double> result_adjoint,
                 std::span<const std::span<double>> adjoints) const final;
};

/// The function of node `id`, if that is a call of a `Kind`.
template <class Kind>
const Kind* intrinsic(const Tape& tape, NodeId id) {
  return tape[id].op == Op::Call ? dynamic_cast<const Kind*>(tape.function(id).get()) : nullptr;
}

/// (values, index): the transpose of a gather. Positions outside the result are skipped.
class Scatter final : public Intrinsic {
 public:
  std::string_view name() const override { return "scatter"; }
  void evaluate(Operands operands, std::span<double> result) const override;
};
Expr scatter(const Expr& values, const Expr& index, std::size_t size);

/// (x, low, high): 0 if every element lies in the closed interval, otherwise -inf.
class Within final : public Intrinsic {
 public:
  std::string_view name() const override { return "within"; }
  void evaluate(Operands operands, std::span<double> result) const override;
};
Expr within(const Expr& x, double low, double high);

/// (x): the logarithm of the sum of the exponentials of each row.
class LogSumExp final : public Intrinsic {
 public:
  std::string_view name() const override { return "logsumexp"; }
  void evaluate(Operands operands, std::span<double> result) const override;
};
Expr row_log_sum_exp(const Expr& x, std::size_t width);

/// (x, y, g): g exp(x - y), with a y and a g for each row, and 0 where g is. It is the adjoint of
/// y = `LogSumExp`(x).
class Shares final : public Intrinsic {
 public:
  std::string_view name() const override { return "shares"; }
  void evaluate(Operands operands, std::span<double> result) const override;
};

/// Pairs of rows, one of each of two tables.
struct Pairs {
  static constexpr std::size_t kUnit = 8;

  std::vector<std::uint32_t> first;
  std::vector<std::uint32_t> second;
  std::size_t width;  ///< Of a row: a multiple of `kUnit`.
};

/// (a, b): the dot product of each pair of rows.
class RowDots final : public Intrinsic {
 public:
  explicit RowDots(Pairs pairs) : pairs_(std::move(pairs)) {}

  std::string_view name() const override { return "row dots"; }
  void evaluate(Operands operands, std::span<double> result) const override;
  const Pairs& pairs() const { return pairs_; }

 private:
  Pairs pairs_;
};

/// (g, b): for each pair whose g is not 0, adds g times its second row, of b, to its first, of the
/// result. It is the adjoint of `RowDots` by a.
class RowUpdates final : public Intrinsic {
 public:
  explicit RowUpdates(Pairs pairs) : pairs_(std::move(pairs)) {}

  std::string_view name() const override { return "row updates"; }
  void evaluate(Operands operands, std::span<double> result) const override;
  const Pairs& pairs() const { return pairs_; }

 private:
  Pairs pairs_;
};

/// Those of node `id`, if it is a call of either.
const Pairs* pairs_of(const Tape& tape, NodeId id);

/// (b, a_1, ..., a_K): solves x[i] = b[i] + Σ_k a_k[i] x[parent(i, k)], or the transposed system.
/// Each operand has one element or as many as the result.
class Recurrence final : public Intrinsic {
 public:
  static constexpr std::int32_t kNoParent = -1;

  /// `parents` has a row of K earlier positions for each element.
  Recurrence(std::vector<std::int32_t> parents, bool transposed)
      : parents_(std::move(parents)), transposed_(transposed) {}

  std::string_view name() const override { return "recurrence"; }
  void evaluate(Operands operands, std::span<double> result) const override;
  const std::vector<std::int32_t>& parents() const { return parents_; }
  bool transposed() const { return transposed_; }

 private:
  std::vector<std::int32_t> parents_;
  bool transposed_;
};

}  // namespace worldfork

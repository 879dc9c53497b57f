#include <gtest/gtest.h>

#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/expr/layout.hpp"
#include "worldfork/expr/substitution.hpp"

namespace worldfork {
namespace {

Expr matrix(const std::vector<double>& elements, const Shape& shape) {
  return Array(elements, shape);
}

std::vector<double> elements(const Expr& x) {
  return {x.array().elements().begin(), x.array().elements().end()};
}

TEST(Expr, BuildsArraysAsNumPyDoes) {
  using Numbers = std::vector<double>;
  EXPECT_EQ(elements(arange(1, 6, 2)), (Numbers{1, 3, 5}));
  EXPECT_EQ(elements(arange(3, -1, -2)), (Numbers{3, 1}));
  EXPECT_EQ(arange(3, 1).size(), 0);
  EXPECT_THROW(arange(0, 1, 0), Error);
  EXPECT_EQ(elements(eye(2)), (Numbers{1, 0, 0, 1}));
  const Expr x = stack({arange(0, 3), concatenate({arange(3, 4), arange(4, 6)})});
  EXPECT_EQ(elements(roll(x, 1)), (Numbers{2, 0, 1, 5, 3, 4}));
  EXPECT_EQ(elements(roll(x, -4)), (Numbers{1, 2, 0, 4, 5, 3}));
  EXPECT_EQ(elements(roll(x, 1, 0)), (Numbers{3, 4, 5, 0, 1, 2}));
  EXPECT_THROW(roll(x, 1, 2), Error);
}

TEST(Expr, BroadcastsAsNumPyDoes) {
  const Expr result = matrix({10, 20}, {2, 1}) + matrix({1, 2, 3}, {3});
  EXPECT_EQ(result.shape(), (Shape{2, 3}));
  EXPECT_EQ(elements(result), (std::vector<double>{11, 12, 13, 21, 22, 23}));
  EXPECT_THROW(matrix({1, 2}, {2}) + matrix({1, 2, 3}, {3}), Error);
}

TEST(Expr, SolvesWithACholeskyFactor) {
  const Expr lower = cholesky(matrix({4, 2, 2, 10}, {2, 2}));
  EXPECT_EQ(elements(lower), (std::vector<double>{2, 0, 1, 3}));
  EXPECT_EQ(elements(solve_lower(lower, matrix({2, 7}, {2}))), (std::vector<double>{1, 2}));
  EXPECT_TRUE(std::isnan(cholesky(matrix({1, 2, 2, 1}, {2, 2})).array()[0]));
}

TEST(Expr, ARecordingEvaluatesToTheConcreteResult) {
  const auto formula = [](const Expr& x) {
    const std::vector<Expr> rows{cumsum(x, 0)[1], logsumexp(x, 0),
                                 matmul(x[0], matmul(transpose(x), x))};
    return where(stack(rows, 1) > 3, stack(rows, 1), pick(x, 2)[1]);
  };
  const Expr value = matrix({1, 2, 3, 0.5, -1, 6}, {2, 3});
  const auto tape = std::make_shared<Tape>();
  const Expr input = Expr::input(tape, value.shape(), DType::Real);
  const Expr recorded = formula(input);
  Substitution substitution(tape);
  substitution.bind(input.node(), value);
  EXPECT_EQ(substitution(recorded).shape(), (Shape{3, 3}));
  EXPECT_EQ(elements(substitution(recorded)), elements(formula(value)));
}

TEST(Expr, ARefusalOutlivesItsException) {
  const auto tape = std::make_shared<Tape>();
  const Expr x = Expr::input(tape, {}, DType::Real);
  EXPECT_THROW((void)x.item(), Error);
  EXPECT_FALSE(tape->refusal().empty());
  tape->close();
  EXPECT_THROW(x + 1, Error);
}

}  // namespace
}  // namespace worldfork

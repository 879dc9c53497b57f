// The C++ face of the distributions, the noise behind them, and the transforms onto their supports.
// The formulas are compared with SciPy in tests/python/dist.
#include "worldfork/dist/dist.hpp"

#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "dist/support.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/expr/substitution.hpp"

namespace worldfork {
namespace {

using Kind = Support::Kind;

template <class Value, class D>
void expect_flat(const D& d) {
  static_assert(std::is_trivially_destructible_v<D>);
  static_assert(std::same_as<typename D::Value, Value>);
  Rng rng(Key{1});
  ASSERT_TRUE(d.valid());
  const double x = d.draw(rng);
  EXPECT_DOUBLE_EQ(d.log_prob(x), d.log_prob(Expr(x)).item());
  EXPECT_GE(d.cdf(d.quantile(0.3)), 0.3 - 1e-12);
}

TEST(Distributions, OfNumbersAreFlatAndMatchTheirLaws) {
  const std::vector<double> probs{0.2, 0.8};
  int trials = 7;
  expect_flat<double>(Normal{++trials, 1.0F});
  expect_flat<double>(StudentT{3});
  expect_flat<double>(VonMises{1, 2});
  expect_flat<int>(Bernoulli{0.3});
  expect_flat<std::int64_t>(Binomial{trials, 0.3});
  expect_flat<int>(Categorical{probs});
  expect_flat<int>(CategoricalLogits{{0.2, -1.0, 3.0}});
  expect_flat<int>(OrderedLogistic{0.5, probs});
  expect_flat<int>(Delta{3});
  expect_flat<double>(Truncated{Normal{0, 1}, trials});
  expect_flat<std::int64_t>(Censored{Poisson{3}, 1, 4});
  expect_flat<double>(Mixture{probs, Normal{0, 1}, Gamma{2, 3}});
}

template <class D>
void expect_as_its_law(const D& d) {
  const Law law = d.law();
  ASSERT_EQ(d.valid(), law.valid().item() != 0) << law;
  if (!d.valid()) return;
  for (std::uint64_t i = 0; i < 20; ++i) {
    Rng own(Key{i}), other(Key{i});
    const double drawn = d.draw(own);
    EXPECT_DOUBLE_EQ(drawn, law.draw(Noise(other)).item()) << law;
    EXPECT_EQ(own(), other());
    for (const double x : {drawn, static_cast<double>(i) / 2 - 3}) {
      const double expected = law.log_prob(x).item();
      EXPECT_TRUE(d.log_prob(x) == expected || abs(d.log_prob(x) - expected) < 1e-12) << law << x;
    }
  }
}

TEST(Distributions, CompositesOfNumbersMatchTheirLaws) {
  for (const double low : {-kInfinity, -1.0, 0.5, 1.0, 40.0}) {
    for (const double high : {1.0, 3.0, 41.0, kInfinity}) {
      expect_as_its_law(Truncated{Normal{0.5, 1}, low, high});
      expect_as_its_law(Truncated{Poisson{2}, low, high});
      expect_as_its_law(Censored{Normal{0.5, 1}, low, high});
      expect_as_its_law(Censored{Poisson{2}, low, high});
    }
  }
  for (const double p : {0.0, 0.3, 1.2}) {
    const std::array weights{p, 1 - p};
    expect_as_its_law(Mixture{weights, Normal{0, p + 1}, Gamma{2, 3}});
    expect_as_its_law(Mixture{weights, Bernoulli{0.5}, Poisson{p - 0.1}});
  }
}

TEST(Distributions, RecordWhenAParameterIsSymbolic) {
  const auto tape = std::make_shared<Tape>();
  const Expr p = Expr::input(tape, {}, DType::Real);
  const auto terms = [](const auto& q) {
    return Normal{q, 2}.log_prob(1.0) + Normal{0, 2}.log_prob(q) +
           Categorical{std::array{q, 1 - q}}.log_prob(1) +
           Truncated{Normal{0, 1}, q}.log_prob(1.0) +
           Mixture{std::array{q, 1 - q}, Normal{q, 1}, Normal{0, 2}}.log_prob(1.0) +
           MultivariateNormal{{q, 0}, {{1, q}, {q, 2}}}.log_prob(std::array{1.0, 2.0}) +
           Dirichlet{{q, 2}}.log_prob(std::array{0.4, 0.6});
  };
  Substitution at(tape);
  at.bind(p.node(), 0.3);
  EXPECT_NEAR(at(terms(p)).item(), terms(0.3).item(), 1e-12);
}

TEST(Rng, GivesNaNForInvalidParameters) {
  Rng rng(Key{1});
  for (const double bad : {-1.0, kNaN, kInfinity}) {
    EXPECT_TRUE(std::isnan(rng.gamma(bad)));
    EXPECT_TRUE(std::isnan(rng.poisson(bad)));
    EXPECT_TRUE(std::isnan(rng.binomial(bad, 0.5)));
    EXPECT_TRUE(std::isnan(rng.binomial(5, bad)));
  }
  EXPECT_TRUE(std::isnan(rng.binomial(2.5, 0.5)));
  EXPECT_GT(rng.gamma(1e-300), 0);
  EXPECT_DOUBLE_EQ(rng.poisson(1e300), 1e300);
  EXPECT_DOUBLE_EQ(rng.binomial(1e300, 0.25), 0.25e300);
}

struct Target {
  Support support;
  Shape shape;
};

std::vector<Target> targets() {
  const Expr lows = Operand({-kInfinity, 1.0, -kInfinity, -2.0}).value;
  const Expr highs = Operand({kInfinity, kInfinity, 3.0, 5.0}).value;
  return {{{}, {2}},
          {{.low = 1.0}, {}},
          {{.high = 1.0}, {2}},
          {{.low = lows, .high = highs}, {2, 4}},
          {{Kind::Simplex}, {2, 4}},
          {{Kind::Ordered}, {2, 3}},
          {{Kind::Ordered, 1.0}, {3}},
          {{Kind::Ordered, -1.0, 2.0}, {4}},
          {{Kind::Ordered, lows, highs}, {4}},
          {{Kind::CorrelationFactor}, {2, 4, 4}},
          {{Kind::PositiveDefinite}, {2, 3, 3}}};
}

/// The entries of a value that its density is taken over.
Expr free_coordinates(const Target& target, const Expr& value) {
  std::vector<double> kept;
  const auto width = static_cast<std::size_t>(target.shape.rank() == 0 ? 1 : target.shape[-1]);
  for (std::size_t i = 0; i < value.size(); ++i) {
    const std::size_t row = i / width % width, column = i % width;
    const Kind kind = target.support.kind;
    if (kind == Kind::Simplex && column == 0) continue;
    if (kind == Kind::CorrelationFactor && column >= row) continue;
    if (kind == Kind::PositiveDefinite && column > row) continue;
    kept.push_back(value.array()[i]);
  }
  return Array(kept);
}

Expr random_theta(const Target& target) {
  Rng rng(Key{2});
  const auto size = static_cast<std::int64_t>(unconstrained_size(target.support, target.shape));
  return 2.0 * Noise(rng, {size}).uniform() - 1.0;
}

double distance(const Expr& a, const Expr& b) { return sum(abs(a - b)).item(); }

TEST(Transform, LandsInTheSupportAndComesBack) {
  for (const Target& target : targets()) {
    const Expr theta = random_theta(target);
    const Expr value = constrain(target.support, theta, target.shape).value;
    EXPECT_EQ(value.shape(), target.shape);
    EXPECT_TRUE(contains(target.support, value, target.shape.rank())) << value;
    EXPECT_LT(distance(unconstrain(target.support, value), theta), 1e-11) << value;
  }
}

TEST(Transform, JacobiansMatchFiniteDifferences) {
  constexpr double kStep = 1e-5;
  for (const Target& target : targets()) {
    const Expr theta = random_theta(target);
    const auto at = [&](const Expr& point) {
      return free_coordinates(target, constrain(target.support, point, target.shape).value);
    };
    std::vector<Expr> rows;
    for (std::size_t i = 0; i < theta.size(); ++i) {
      const Expr step = kStep * (Expr(Array::range(theta.size())) == i);
      rows.push_back((at(theta + step) - at(theta - step)) / (2 * kStep));
    }
    const Expr jacobian = stack(rows);
    const Expr expected = sum(log(diagonal(cholesky(matmul(jacobian, transpose(jacobian))))));
    EXPECT_NEAR(constrain(target.support, theta, target.shape).log_jacobian.item(), expected.item(),
                1e-7)
        << target.shape;
  }
}

TEST(Transform, SymbolicBoundsMatchConcreteOnes) {
  for (const Target& target : targets()) {
    const auto tape = std::make_shared<Tape>();
    std::vector<std::pair<NodeId, Expr>> bindings;
    const auto input = [&](const Expr& value) {
      Expr symbol = Expr::input(tape, value.shape(), DType::Real);
      bindings.emplace_back(symbol.node(), value);
      return symbol;
    };
    const Expr theta = random_theta(target);
    const Support support{target.support.kind, input(target.support.low),
                          input(target.support.high)};
    const Constrained recorded = constrain(support, input(theta), target.shape);
    Substitution at(tape);
    for (const auto& [node, value] : bindings) at.bind(node, value);
    const Constrained expected = constrain(target.support, theta, target.shape);
    EXPECT_LT(distance(at(recorded.value), expected.value), 1e-12);
    EXPECT_LT(distance(at(recorded.log_jacobian), expected.log_jacobian), 1e-12);
  }
}

TEST(Transform, PointsTakeNoThetaAndCountsAreRefused) {
  EXPECT_EQ(unconstrained_size(Delta{2.5}.support(), {}), 0U);
  EXPECT_EQ(constrain(Delta{2.5}.support(), Array::full({0}, 0), {}).value.item(), 2.5);
  EXPECT_THROW(unconstrained_size(Poisson{1}.support(), {}), Error);
  EXPECT_THROW(unconstrained_size(Censored{Normal{0, 1}, 0}.support(), {}), Error);
}

}  // namespace
}  // namespace worldfork

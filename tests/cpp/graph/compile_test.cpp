#include "worldfork/graph/compile.hpp"

#include <gtest/gtest.h>

#include <array>
#include <numbers>
#include <vector>

#include "worldfork/dist/dist.hpp"
#include "worldfork/expr/lu.hpp"
#include "worldfork/graph/odeint.hpp"
#include "worldfork/infer/smc.hpp"
#include "worldfork/infer/tempering.hpp"
#include "worldfork/trace/density.hpp"

namespace worldfork {
namespace {

constexpr std::size_t kParticles = 20'000;

TEST(Compile, RecordsAGenericModel) {
  const std::vector ys{1.0, kNaN, 3.0};
  const Compiled compiled = compile([&](auto& c) {
    const auto step = [](auto& inner, auto m, double y) {
      inner.observe("y", Normal{m, 1.0}, y);
      return m;
    };
    return c.scan(step, c.sample("m", Normal{0.0, 1.0}), ys);
  });
  EXPECT_EQ(compiled.engine(), "graph");
  EXPECT_TRUE(compiled.concurrent());
  EXPECT_NE(explain(compiled).find("y: observed Normal, 3 values"), std::string::npos);

  // The weights leave an effective size of a sixth; the posterior is N(4/3, 1/3).
  const Posterior post = importance(compiled, {.particles = kParticles, .seed = 1});
  const double error = 4 / sqrt(kParticles / 6.0);
  EXPECT_NEAR(post.mean(), 4.0 / 3, error / std::numbers::sqrt3);
  EXPECT_NEAR(post.log_evidence(), -4.7205, error);
}

TEST(Compile, LeavesABranchToTheWorldsEngine) {
  const auto model = [](auto& c) {
    const auto x = c.sample("x", Normal{0.0, 1.0});
    if (x > 0) c.factor("f", -1.5 * x * x);
    return where(x > 0, 1.0, 0.0);
  };
  const Posterior post = importance(compile(model), {.particles = kParticles, .seed = 1});
  EXPECT_EQ(post.engine, "worlds");
  EXPECT_NEAR(post.mean(), 1.0 / 3, 4 * 0.5 / sqrt(kParticles * 0.75));
  EXPECT_NE(explain(model).find("after site 'x'"), std::string::npos);
  EXPECT_THROW(compile(model, {.engine = Engine::Graph}), Error);
  EXPECT_THROW(compile(model).density(), Error);
  EXPECT_EQ(tempered_smc(compile(model), {.particles = 50, .seed = 1}).engine, "worlds");
}

TEST(Compile, RefusesStateOutsideTheModel) {
  int calls = 0;
  const auto counting = [&](auto& c) { c.factor("f", ++calls); };
  EXPECT_NE(explain(counting).find("differs from its recording"), std::string::npos);
  EXPECT_EQ(compile([](auto& c) { c.rng(); }).engine(), "worlds");
  EXPECT_NE(explain([](Context&) {}).find("auto&"), std::string::npos);
}

TEST(Compile, DoesNotRecordAnEndlessModelUpToTheLimit) {
  int recorded = 0;
  const auto endless = [&](auto& c) {
    for (int t = 0;; ++t) {
      if constexpr (std::same_as<decltype(c), RecordingContext&>) recorded = t;
      c.factor({"w", t}, 0.0);
    }
  };
  EXPECT_THROW(compile(endless, {.limits = {.sites = 210'000}}), Error);
  EXPECT_EQ(recorded, 200'000);
}

TEST(Compile, SolvesAnEquationInEachLane) {
  const Compiled compiled = compile([](auto& c) {
    const auto rate = c.sample("rate", Uniform{0.5, 2.0});
    const auto decay = [](const Expr& y, const Expr&, const Expr& k) { return -k * y; };
    return std::pair{odeint(decay, 3.0, Array::range(3), rate), std::vector{rate, rate}};
  });
  const Posterior post = smc(compiled, {.particles = 3});
  ASSERT_EQ(post.returns.leaves.size(), 2);
  EXPECT_NEAR(post.returns.leaves[0].row(1)[2], 3 * exp(-2 * post["rate"][1]), 1e-5);
  EXPECT_EQ(post.returns.leaves[1].shape(), (Shape{3, 2}));
}

/// Compares the gradient of a generic model's density with central differences.
void expect_gradient(const auto& model) {
  const auto density = compile(model, {.engine = Engine::Graph}).density();
  Rng rng(Key{3});
  std::vector<double> theta(density->dimension());
  for (double& x : theta) x = rng.uniform();
  std::vector<double> gradient(theta.size());
  std::vector<double> ignored(theta.size());
  std::array<double, 2> sides{};
  density->gradient(theta, std::span(sides).first(1), gradient);
  constexpr double kStep = 1e-5;
  for (std::size_t i = 0; i < theta.size(); ++i) {
    for (const int side : {0, 1}) {
      std::vector<double> moved = theta;
      moved[i] += side == 0 ? kStep : -kStep;
      density->gradient(moved, std::span(sides).subspan(side, 1), ignored);
    }
    EXPECT_NEAR(gradient[i], (sides[0] - sides[1]) / (2 * kStep), 1e-5 * (1 + abs(gradient[i])))
        << i;
  }
}

TEST(Compile, DifferentiatesASolutionByItsStartTimesAndParameters) {
  const auto predation = [](const Expr& y, const Expr& t, const Expr& k) {
    return stack(std::array{(k[0] - k[1] * y[1]) * y[0], (y[0] - sum(k) * sin(t)) * y[1]});
  };
  const OdeOptions tight{.rtol = 1e-11, .atol = 1e-12};
  const Expr weights = Expr(Array::range(6)).reshaped({3, 2}) + 1;
  expect_gradient([&](auto& c) {
    const Expr start = c.sample("start", Normal{0.0, 1.0}, Shape{2});
    const Expr times = cumsum(c.sample("gaps", Exponential{1.0}, Shape{3}) / 3, 0);
    const Expr k = c.sample("k", Normal{0.0, 1.0}, Shape{3});
    c.factor("f", weights * odeint(predation, start, times, k, tight));
  });
  expect_gradient([&](auto& c) {
    const Expr k = c.sample("k", Normal{0.0, 1.0}, Shape{3});
    c.factor("f", odeint(predation, Array::full({2}, 0.5), Array::range(3), k, tight)[1]);
  });
}

TEST(Compile, DifferentiatesALargeSolutionAndOneWithAConstantSlope) {
  const OdeOptions tight{.rtol = 1e-11, .atol = 1e-12};
  const auto mixing = [](const Expr& y, const Expr&, const Expr& a) { return tanh(matmul(a, y)); };
  const auto clock = [](const Expr& y, const Expr&, const Expr&) {
    return stack(std::array<Expr, 2>{1.0, y[0]});
  };
  expect_gradient([&](auto& c) {
    const Expr a = c.sample("a", Normal{0.0, 1.0}, Shape{3, 3});
    c.factor("f", odeint(mixing, a[0], Array::range(2), a, tight));
    c.factor("g", odeint(clock, slice(a[1], 0, 2), Array::range(2)));
  });
}

TEST(Compile, DifferentiatesSolvesAndDeterminants) {
  expect_gradient([](auto& c) {
    const Expr a = c.sample("a", Normal{0.0, 1.0}, Shape{2, 3, 3});
    const Expr b = c.sample("b", Normal{0.0, 1.0}, Shape{3, 2});
    c.factor("f", sum(solve(a, b) * b) + sum(signed_log_determinant(a)));
  });
}

}  // namespace
}  // namespace worldfork

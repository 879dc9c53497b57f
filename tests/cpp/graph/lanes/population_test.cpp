#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "trace/checks.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/graph/model.hpp"
#include "worldfork/graph/recorder.hpp"
#include "worldfork/trace/ancestry.hpp"

namespace worldfork {
namespace {

using checks::expect_error;

struct Sites {
  Recorder recorder;

  Expr sample(const Address& address, const Law& law, std::optional<Shape> shape = {}) {
    return recorder.visit(sample_site(address, {"model.cpp", 1}, law, shape));
  }
  void observe(const Address& address, const Law& law, const Expr& value) {
    recorder.visit(observe_site(address, {"model.cpp", 2}, law, value));
  }
  void factor(const Address& address, const Expr& log_weight) {
    recorder.visit(factor_site(address, {"model.cpp", 3}, log_weight));
  }
  std::shared_ptr<const Model> model(std::vector<Expr> returns = {}) {
    return graph_model(std::make_shared<Graph>(recorder.finish(std::move(returns))));
  }
};

Law normal(const Expr& loc, const Expr& scale = 1.0) { return Normal{loc, scale}.law(); }
Law uniform(const Expr& high) { return Uniform{Expr(0.0), high}.law(); }
double log_normal(double x, double loc) { return Normal{loc, 1.0}.log_prob(x); }

/// A random walk that returns each of its states.
std::shared_ptr<const Model> walk(int steps) {
  Sites m;
  std::vector<Expr> path;
  for (int t = 0; t < steps; ++t) {
    path.push_back(m.sample({"x", t}, normal(t == 0 ? Expr(0.0) : path.back())));
    m.observe({"y", t}, normal(path.back()), 0.5);
  }
  return m.model(path);
}

TEST(GraphPopulation, EvidenceAndMeanAgreeWithKalman) {
  Sites m;
  Expr x = 0.0;
  double loc = 0, variance = 0, log_evidence = 0;
  for (int t = 0; const double y : {1.5, -0.3, 2.0}) {
    x = m.sample({"x", t}, normal(0.8 * x + 0.2, 0.7));
    m.observe({"y", t++}, normal(x, 1.2), y);
    loc = 0.8 * loc + 0.2;
    variance = 0.64 * variance + 0.49;
    log_evidence += Normal{loc, sqrt(variance + 1.44)}.log_prob(y);
    const double gain = variance / (variance + 1.44);
    loc += gain * (y - loc);
    variance *= 1 - gain;
  }
  checks::expect_exact(*m.model({x}), log_evidence, loc, {.particles = 3, .resample_threshold = 1},
                       20'000);
}

TEST(GraphPopulation, AHiddenMarkovChainAgreesWithTheForwardAlgorithm) {
  constexpr int kStates = 7;
  const Expr states = Array::range(kStates);
  const Expr unscaled = mod(states * unsqueeze(states + 2), 5);  // with some zeros
  const Expr transition = (unscaled + (states == 6)) / unsqueeze(sum(unscaled, -1) + 1);
  Sites m;
  Expr z = 1, forward = states == 1;
  for (int t = 0; const double y : {1.0, 2.5, 0.0}) {
    z = m.sample({"z", t}, Categorical{transition[z]}.law());
    m.observe({"y", t++}, normal(sqrt(z)), y);
    forward = matmul(forward, transition) * exp(normal(sqrt(states)).log_prob(y));
  }
  const double evidence = sum(forward).item();
  checks::expect_exact(*m.model({z}), log(evidence), sum(forward * states).item() / evidence,
                       {.particles = 3, .resample_threshold = 1}, 20'000);
}

TEST(GraphPopulation, ValuesThatWaitFollowTheirAncestors) {
  constexpr int kSteps = 60;
  Sites m;
  const Expr table = m.sample("table", normal(0.0), Shape{kSteps});
  const Expr first = m.sample("first", normal(0.0));
  std::vector<Expr> path;
  for (int t = 0; t < kSteps; ++t) {
    path.push_back(m.sample({"x", t}, normal(table[t] + (t >= 7 ? path[t - 7] : 0.0), 1e-9)));
    m.observe({"y", t}, normal(path.back(), 8.0), 0.0);
  }
  const Posterior posterior =
      smc(*m.model({stack(path), first}), {.particles = 203, .seed = 1, .resample_threshold = 1});
  const Array x = posterior["x"], drawn = posterior["table"];
  EXPECT_TRUE(std::ranges::equal(posterior.returns.leaves[0].elements(), x.elements()));
  const Array kept = posterior["first"];
  EXPECT_TRUE(std::ranges::equal(posterior.returns.leaves[1].elements(), kept.elements()));
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_NEAR(x[i], drawn[i] + (i % kSteps >= 7 ? x[i - 7] : 0), 1e-7);
  }
}

TEST(GraphPopulation, MemoryIsFlatWhileOneValueWaits) {
  Sites m;
  const Expr first = m.sample("first", normal(0.0));
  Expr x = first, total = 0.0;
  for (int t = 0; t < 300; ++t) {
    total += x = m.sample({"x", t}, normal(x));
    m.observe({"y", t}, normal(x), 0.0);
  }
  SmcOptions options{.seed = 1, .resample_threshold = 1, .keep = {}};
  options.limits.memory = 200'000;
  EXPECT_EQ(smc(*m.model({first, total}), options).returns.leaves.size(), 2U);
  expect_error(Cause::Limit, {"memory"}, [&] { smc(*walk(300), options); });
}

TEST(GraphPopulation, WhatIsKeptDoesNotChangeTheDraws) {
  const auto model = walk(20);
  EXPECT_EQ(smc(*model, {.seed = 4}).log_evidence(),
            smc(*model, {.seed = 4, .keep = {}}).log_evidence());
}

TEST(GraphPopulation, RulesAndTemperatureAreRunTimeInputs) {
  const auto model = walk(3);
  for (const double pinned : {0.25, -2.0}) {
    const std::array<double, 3> own{1, 2, 3 + pinned};
    const Policy policy{.rules = {{.where = Selector::addresses({{"x", 0}}), .value = pinned},
                                  {.where = Selector::addresses({{"x", 1}}),
                                   .action = Action::Keep,
                                   .value = Array(own),
                                   .per_lane = true},
                                  {.where = Selector::addresses({{"x", 2}}),
                                   .action = Action::Propose,
                                   .proposal = normal(pinned)}},
                        .temperature = abs(pinned)};
    const auto population = model->populate({.size = 3, .densities = true});
    std::array<double, 3> weight{}, prior{}, likelihood{}, proposal{};
    EXPECT_FALSE(population->advance({&policy, true, {}, weight, prior, likelihood, proposal}));
    const Returns returns = population->returns();
    for (std::size_t i = 0; i < 3; ++i) {
      const double last = returns.leaves[2][i];
      const double scored =
          log_normal(0.5, pinned) + log_normal(0.5, own[i]) + log_normal(0.5, last);
      const double ends = log_normal(pinned, 0) + log_normal(last, own[i]);
      EXPECT_EQ(returns.leaves[0][i], pinned);
      EXPECT_NEAR(prior[i], ends + log_normal(own[i], pinned), 1e-12);
      EXPECT_NEAR(likelihood[i], scored, 1e-12);
      EXPECT_NEAR(proposal[i], log_normal(last, pinned), 1e-12);
      EXPECT_NEAR(weight[i], ends - proposal[i] + abs(pinned) * scored, 1e-12);
    }
  }
}

TEST(GraphPopulation, AGivenValueIsCheckedWhereADrawnOneNeedNotBe) {
  Sites m;
  const Expr scale = m.sample("scale", uniform(1.0)) + 0.1;
  m.observe("first", normal(0.0), 0.0);
  m.observe("y", normal(0.0, scale), 0.0);
  const auto model = m.model();
  smc(*model, {.seed = 1});
  const Rule rule{.where = Selector::name("scale"), .action = Action::Intervene, .value = -1.1};
  expect_error(Cause::Numerical, {"'y'", "model.cpp:2", "scale=-1", "positive"},
               [&] { smc(*model, {.policy = {.rules = {rule}}}); });
}

TEST(GraphPopulation, SubsetsAndForksRunApart) {
  constexpr std::size_t kLanes = 5;
  const auto population = walk(3)->populate({.size = kLanes, .watch = Selector::all()});
  std::vector<double> weight(kLanes);
  Ancestry paths(kLanes);
  const std::array<Lane, 2> some{1, 3};
  EXPECT_TRUE(population->advance({.subset = some, .log_weight = weight, .sink = &paths}));
  EXPECT_EQ(std::ranges::count(weight, 0.0), 3);
  EXPECT_EQ(paths.generations()[0].columns.at(0).rows, (std::vector<Lane>{1, 3}));
  const double first = paths.generations()[0].columns[0].values[1];

  population->select(std::array<Lane, 4>{3, 0, 3, 0});
  weight = {weight[3], 0, weight[3], 0};
  const auto copy = population->fork(Key{9});
  std::set<double> distinct;
  for (Population* runs : {population.get(), copy.get()}) {
    std::vector<double> total = weight;
    while (runs->advance({.log_weight = total})) {
    }
    const Returns returns = runs->returns();
    EXPECT_EQ(returns.leaves[0][2], first);
    for (std::size_t i = 0; i < total.size(); ++i) {
      for (const Array& x : returns.leaves) {
        total[i] -= log_normal(0.5, x[i]);
        distinct.insert(x[i]);
      }
      EXPECT_NEAR(total[i], 0, 1e-12);
    }
  }
  EXPECT_EQ(distinct.size(), 1U + 2 * (2 + 4 + 4));
}

TEST(GraphPopulation, FailuresNameTheSiteAndTheLanesValues) {
  const auto failing = [](const std::function<void(Sites&, const Expr&)>& body) {
    Sites m;
    const Expr x = m.sample("x", uniform(1.0));
    m.observe("first", normal(x), 0.0);
    body(m, x);
    m.factor("last", x);
    smc(*m.model(), {.particles = 5000, .seed = 1});
  };
  expect_error(Cause::Numerical, {"'rare'", "model.cpp:3", "NaN"},
               [&] { failing([](Sites& m, const Expr& x) { m.factor("rare", log(x - 0.002)); }); });
  expect_error(Cause::Numerical, {"'big'", "+inf"}, [&] {
    failing([](Sites& m, const Expr& x) { m.factor("big", where(x > 0.99, kInfinity, 0.0)); });
  });
  expect_error(Cause::Numerical, {"'z'", "model.cpp:1", "loc=0.99", "scale=-0.00"}, [&] {
    failing([](Sites& m, const Expr& /*x*/) {
      const Expr u = m.sample("u", uniform(1.0));
      m.sample("z", normal(u, 0.998 - u));
    });
  });
  expect_error(Cause::ZeroWeight, {"'y'", "observing 2", "Uniform"},
               [&] { failing([](Sites& m, const Expr& x) { m.observe("y", uniform(x), 2.0); }); });
  const Policy policy{.kernel = [](const Site&, const Trace&, Rng&) { return std::nullopt; }};
  expect_error(Cause::Unsupported, {"kernel"}, [&] { smc(*walk(1), {.policy = policy}); });
}

class PositiveOnly final : public Function {
  std::string_view name() const override { return "positive_only"; }
  void evaluate(Operands operands, std::span<double> result) const override {
    EXPECT_GT(operands[0][0], 0);
    result[0] = operands[0][0];
  }
  void pull_back(Operands, std::span<const double>, std::span<const double>,
                 std::span<const std::span<double>>) const override {}
};

TEST(GraphPopulation, LanesWithoutWeightRaiseNothing) {
  Sites m;
  const Expr x = m.sample("x", normal(0.0));
  m.factor("positive", where(x > 0, 0.0, -kInfinity));
  m.sample("z", normal(0.0, x));
  m.observe("y", normal(0.0), 0.0);
  m.factor("size", log(call(std::make_shared<PositiveOnly>(), {&x, 1}, {})));
  // Z is E[x; x > 0] times the density at zero, and the mean is that of a Rayleigh law.
  checks::expect_exact(*m.model({x}), 2 * log_normal(0, 0), sqrt(formula::kPi / 2),
                       {.particles = 43, .resample_threshold = 0}, 300);
}

}  // namespace
}  // namespace worldfork

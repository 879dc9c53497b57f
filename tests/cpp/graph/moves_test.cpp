#include <gtest/gtest.h>

#include <map>

#include "worldfork/dist/dist.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/graph/compile.hpp"
#include "worldfork/graph/parents.hpp"
#include "worldfork/graph/recorder.hpp"
#include "worldfork/trace/ancestry.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork {
namespace {

constexpr CompileOptions kGraph{.engine = Engine::Graph};

double log_normal(double x, double loc) { return Normal{loc, 1.0}.log_prob(x); }

Outcome set(Walker& walker, const Address& address, double value,
            Stranded stranded = Stranded::Reject, const Script* script = nullptr) {
  Chance chance({}, script);
  const Change change{.latent = walker.id_of(address).value(), .value = value};
  return walker.propose({&change, 1}, stranded, chance);
}

/// The level is a sum of steps, so lanes carry a value that is no latent.
Compiled drifting() {
  return compile(
      [](auto& c) {
        const auto drift = c.sample("drift", Normal{0.0, 1.0});
        auto level = drift;
        for (int t = 0; t < 3; ++t) {
          level = level + drift + c.sample({"step", t}, Normal{0.0, 1.0});
          c.deterministic({"level", t}, level);
          c.observe({"y", t}, Normal{level, 1.0}, 0.5);
        }
        return level;
      },
      kGraph);
}

TEST(GraphMoves, ParentsFollowElementsThroughArrays) {
  Recorder recorder;
  const auto sample = [&](const Address& address, const Expr& loc) {
    return recorder.visit(sample_site(address, {}, Normal{loc, 1.0}.law()));
  };
  const Expr a = sample("a", 0.0);
  const Expr b = sample("b", a);
  const Expr both = exp(stack(std::array{a, b}));
  recorder.visit(deterministic_site("both", {}, both));
  const Expr k = recorder.visit(sample_site("k", {}, DiscreteUniform{0.0, 1.0}.law()));
  sample("second", both[1]);
  recorder.visit(observe_site("y", {}, Normal{both[k], 1.0}.law(), 0.0));
  recorder.visit(factor_site("f", {}, k * a));
  const std::vector<std::vector<std::size_t>> expected{{}, {0}, {0, 1}, {}, {1}, {0, 1, 3}, {0, 3}};
  EXPECT_EQ(site_parents(recorder.finish({})), expected);
}

TEST(GraphMoves, AStrandedLatentIsDrawnAgainOnlyIfThatCanBeUndone) {
  const Compiled model = compile(
      [](auto& c) {
        const auto low = c.sample("low", DiscreteUniform{0.0, 1.0});
        return c.sample("k", DiscreteUniform{low, 1.0 + 2.0 * low});
      },
      kGraph);
  const auto walker = model.walker({});
  ASSERT_FALSE(walker->start({}, {{"low", 0.0}, {"k", 0.0}}));
  EXPECT_FALSE(set(*walker, "low", 1).possible());
  walker->reject();
  for (std::size_t answer = 0; answer < 3; ++answer) {
    const Script script = [answer](std::span<const double>) { return answer; };
    const Outcome outcome = set(*walker, "low", 1, Stranded::Redraw, &script);
    EXPECT_EQ(outcome.possible(), answer > 0);  // the way back would keep k = 1
    if (outcome.possible()) {
      EXPECT_NEAR(outcome.log_target, log(2.0 / 3), 1e-12);
      EXPECT_NEAR(outcome.log_ratio(), 0, 1e-12);
      EXPECT_TRUE(outcome.restructured);
    }
    walker->reject();
    EXPECT_EQ(walker->value(1).item(), 0);
  }
}

TEST(GraphMoves, TheTargetHeedsBarriersConstraintsAndInterventions) {
  const Policy policy{.rules = {{Selector::addresses({{"step", 0}}), Action::Constrain, 2.0},
                                {Selector::addresses({{"step", 1}}), Action::Intervene, -1.0}},
                      .temperature = 0.5};
  const auto walker = drifting().walker({.policy = &policy, .barriers = 2});
  ASSERT_FALSE(walker->start({}, {{"drift", 0.0}}));
  EXPECT_EQ(walker->latents().size(), 1);
  EXPECT_NEAR(walker->log_prior(), log_normal(0, 0) + log_normal(2, 0), 1e-12);
  const auto target = [](double drift) {
    return log_normal(drift, 0) +
           0.5 * (log_normal(0.5, 2 * drift + 2) + log_normal(0.5, 3 * drift + 1));
  };
  EXPECT_NEAR(set(*walker, "drift", 1).log_target, target(1) - target(0), 1e-12);
  walker->reject();
  EXPECT_EQ(set(*walker, {"step", 2}, 1).unmet, walker->id_of({"step", 2}));
}

TEST(GraphMoves, LanesGoOnFromTheirMovedRuns) {
  const auto lanes =
      drifting().populate({.size = 3, .watch = Selector::all(), .movable = Selector::all()});
  lanes->advance({});
  lanes->select(std::array<Lane, 5>{2, 2, 0, 1, 0});
  lanes->advance({});
  lanes->revise({.subset = std::array<Lane, 4>{0, 1, 3, 4}, .move = [](Lane lane, Walker& walker) {
                   EXPECT_EQ(walker.latents().size(), 3);
                   const double drift = walker.value(0).item(), first = walker.value(1).item();
                   const double second = walker.value(2).item(), far = 100.0 + lane;
                   const auto target = [&](double x) {
                     return log_normal(x, 0) + log_normal(0.5, 2 * x + first) +
                            log_normal(0.5, 3 * x + first + second);
                   };
                   EXPECT_NEAR(set(walker, "drift", far).log_target, target(far) - target(drift),
                               1e-8);
                   walker.accept();
                 }});
  lanes->select(std::array<Lane, 3>{4, 2, 1});
  std::vector<double> weights(3);
  lanes->advance({.to_end = true, .log_weight = weights});

  Ancestry paths(3);
  lanes->paths(paths);
  std::map<std::string, std::vector<double>> values;
  for (const Column& column : paths.generations()[0].columns)
    values[text(column.address)] = column.values;
  const auto at = [&](const Address& address, Lane lane) { return values.at(text(address))[lane]; };
  const Array returned = lanes->returns().leaves[0];
  EXPECT_EQ(at("drift", 0), 104);
  EXPECT_LT(at("drift", 1), 10);
  EXPECT_EQ(at("drift", 2), 101);
  for (Lane lane = 0; lane < 3; ++lane) {
    const double level = 4 * at("drift", lane) + at({"step", 0}, lane) + at({"step", 1}, lane) +
                         at({"step", 2}, lane);
    EXPECT_NEAR(returned[lane], level, 1e-10);
    EXPECT_NEAR(at({"level", 2}, lane), level, 1e-10);
    EXPECT_NEAR(weights[lane], log_normal(0.5, level), 1e-8);
  }
}

TEST(GraphMoves, ALagAndALostWeightKeepLatentsStill) {
  const auto lanes = drifting().populate({.size = 3, .movable = Selector::all(), .lag = 1});
  std::vector<double> weights{0, -kInfinity, 0};
  lanes->advance({.log_weight = weights});
  lanes->advance({.subset = std::array<Lane, 1>{2}, .log_weight = weights});
  std::map<Lane, std::vector<LatentId>> movable;
  lanes->revise({.move = [&](Lane lane, Walker& walker) {
    movable[lane].assign(walker.latents().begin(), walker.latents().end());
  }});
  EXPECT_EQ(movable, (decltype(movable){{0, {0, 1}}, {2, {2}}}));
}

}  // namespace
}  // namespace worldfork

#include "worldfork/infer/mcmc.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "worldfork/dist/dist.hpp"
#include "worldfork/graph/compile.hpp"

namespace worldfork {
namespace {

/// Within five standard errors, estimated from the means of 40 batches.
void expect_mean(std::span<const double> draws, double expected) {
  constexpr std::size_t kBatches = 40;
  const std::size_t length = draws.size() / kBatches;
  double sum = 0;
  double squares = 0;
  for (std::size_t b = 0; b < kBatches; ++b) {
    const auto batch = draws.subspan(b * length, length);
    const double error =
        std::accumulate(batch.begin(), batch.end(), 0.0) / static_cast<double>(length) - expected;
    sum += error / kBatches;
    squares += error * error / kBatches;
  }
  EXPECT_NEAR(sum, 0, 5 * std::sqrt((squares - sum * sum) / (kBatches - 1)));
}

// x ~ N(0, 1) and two random-walk steps, each observed as 1 with unit noise.
const auto kWalk = [](auto& c) {
  auto x = c.sample({"x", 0}, Normal{0.0, 1.0});
  c.observe({"y", 0}, Normal{x, 1.0}, 1.0);
  for (int t = 1; t < 3; ++t) {
    x = c.sample({"x", t}, Normal{x, 1.0});
    c.observe({"y", t}, Normal{x, 1.0}, 1.0);
  }
  return x;
};

TEST(Mcmc, ChangingDimensionsAndOwningFrames) {
  const auto model = [](Context& c) {
    std::vector<double> xs(c.sample("n", DiscreteUniform{1, 3}));
    for (std::size_t i = 0; i < xs.size(); ++i) xs[i] = c.sample({"x", i}, Normal{0.0, 1.0});
    c.factor("w", std::log(static_cast<double>(xs.size())));
    return xs.size();
  };
  const Posterior posterior = mh(model, {.draws = 2000, .warmup = 100, .seed = 1});
  expect_mean(posterior["n"].elements(), 14.0 / 6);
  EXPECT_EQ(posterior.returned<std::size_t>(17), posterior["n"][17]);
}

TEST(Mcmc, AMoveRunsFromItsOwnSite) {
  const auto model = worlds_model(kWalk);
  if (explain_moves(*model).find("whole model") != std::string::npos)
    GTEST_SKIP() << "stacks cannot be copied";
  const auto walker = model->walker({});
  find_start(*walker, {}, {1});
  Mover mover(kernels::prior(Selector::name({"x", 2})), *walker);
  Chance chance({2});
  mover.step(chance);
  const PopulationStats before = walker->stats();
  for (int step = 0; step < 10; ++step) mover.step(chance);
  EXPECT_EQ(walker->stats().replayed_sites, before.replayed_sites);
  EXPECT_EQ(walker->stats().new_sites, before.new_sites + 20);
}

TEST(Mcmc, AnIndependentRegionRunsOneKey) {
  const std::vector<double> ys(50, 0.5);
  const auto model = [&](auto& c) {
    const auto zs = c.independent(
        "unit",
        [](auto& inner, double y) {
          auto z = inner.sample("z", Bernoulli{0.3});
          inner.observe("y", Normal{2.0 * z - 1.0, 1.0}, y);
          return z;
        },
        ys);
    return zs.back();
  };
  const McmcOptions options{.draws = 100, .warmup = 0, .chains = 1, .seed = 1};
  const Posterior posterior = mcmc(model, kernels::gibbs(), options);
  const Array zs = posterior[Address("unit", "z")];
  expect_mean(zs.elements(), 0.538102);
  EXPECT_LT(posterior.stats.at("sites_run").item(), 5 * 50 * 100);
  for (std::size_t draw = 0; draw < 100; ++draw)
    EXPECT_EQ(posterior.returned<int>(draw), zs[50 * draw + 49]);
  expect_mean(mcmc(compile(model), kernels::gibbs(), options)[Address("unit", "z")].elements(),
              0.538102);
}

TEST(Mcmc, TuningCarriesAChainOn) {
  const auto model = worlds_model(kWalk);
  const auto walker = model->walker({});
  find_start(*walker, {}, {1});
  Mover first(kernels::automatic(), *walker, {.warmup = 200});
  Chance chance({2});
  while (first.warming()) first.step(chance);
  const Tuning tuning = first.tuning();

  SiteValues values;
  for (const LatentId id : walker->latents())
    values.emplace_back(walker->latent(id).address, walker->value(id));
  const auto twin = model->walker({});
  find_start(*twin, values, {3});
  Mover second(kernels::automatic(), *twin, {.tuning = tuning});
  Chance same = chance;
  for (int step = 0; step < 20; ++step) {
    first.step(chance);
    second.step(same);
  }
  EXPECT_EQ(twin->log_prior(), walker->log_prior());
  EXPECT_EQ(first.tuning(), tuning);
}

// Moves alone take prior draws to the target at a barrier, from which the runs then go on.
void expect_revision(const Model& model) {
  constexpr std::size_t kLanes = 400;
  const auto runs = model.populate(
      {.size = kLanes, .key = {1}, .watch = Selector::all(), .movable = Selector::all()});
  std::vector<double> log_weights(kLanes);
  runs->advance({.log_weight = log_weights});
  runs->advance({.log_weight = log_weights});
  runs->select(std::vector<Lane>(kLanes, 0));
  std::optional<Mover> mover;
  runs->revise({.move = [&](Lane lane, Walker& walker) {
    if (!mover) mover.emplace(kernels::repeat(kernels::slice(), 8), walker);
    Chance chance(Key{2}.split(lane));
    mover->step(chance);
    if (lane + 1 == kLanes) mover.reset();
  }});
  runs->advance({.to_end = true, .log_weight = log_weights});
  Ancestry sites(kLanes);
  runs->paths(sites);
  const Draws draws(std::move(sites));
  expect_mean(draws.values({"x", 0}).values.elements(), 0.6);
  expect_mean(draws.values({"x", 2}).values.elements(), 0.8);
}

TEST(Mcmc, KernelsReviseThePopulationsOfBothEngines) {
  expect_revision(*worlds_model(kWalk));
  expect_revision(compile(kWalk));
}

}  // namespace
}  // namespace worldfork

#include "worldfork/infer/resampling.hpp"
#include "worldfork/core/executor.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "worldfork/infer/draws.hpp"

namespace worldfork {
namespace {

std::vector<Lane> copied(std::span<const Lane> lanes) { return {lanes.begin(), lanes.end()}; }

TEST(Resampling, SystematicInvertsTheCumulativeWeights) {
  const std::vector<double> weights{0.1, 0.2, 0.3, 0.4};
  EXPECT_EQ(copied(Resampler().systematic(weights, 1, 4, 0.5)), (std::vector<Lane>{1, 2, 3, 3}));
}

TEST(Resampling, NeverChoosesAZeroWeightAtEitherEnd) {
  std::vector<double> weights(11, 0.1);
  weights.back() = 0;
  EXPECT_EQ(std::ranges::max(Resampler().systematic(weights, 1, 11, 1 - 0x1p-53)), 9U);
  std::ranges::reverse(weights);
  EXPECT_EQ(std::ranges::min(Resampler().systematic(weights, 1, 11, 0)), 1U);
}

class EachScheme : public testing::TestWithParam<Resampling> {};
INSTANTIATE_TEST_SUITE_P(Resampling, EachScheme,
                         testing::Values(Resampling::Systematic, Resampling::Stratified,
                                         Resampling::Multinomial, Resampling::Residual));

TEST_P(EachScheme, OffspringAreUnbiased) {
  constexpr int kRuns = 20'000;
  constexpr std::size_t kOffspring = 5;
  const std::vector<double> weights{0, 0.02, 1.3, 0, 0.5, 0.18, 0};
  std::vector<double> offspring(weights.size());
  Resampler resampler;
  Rng rng(Key::from_seed(1));
  for (int run = 0; run < kRuns; ++run) {
    const auto ancestors = resampler(GetParam(), weights, 2, kOffspring, rng);
    ASSERT_EQ(ancestors.size(), kOffspring);
    ASSERT_TRUE(std::ranges::is_sorted(ancestors));
    for (const Lane lane : ancestors) ++offspring.at(lane);
  }
  for (std::size_t lane = 0; lane < weights.size(); ++lane) {
    const double p = weights[lane] / 2;  // no scheme varies more than the multinomial
    EXPECT_NEAR(offspring[lane] / kRuns, kOffspring * p,
                4 * sqrt(kOffspring * p * (1 - p) / kRuns));
  }
}

/// Random writes and selections, beside one plain map for each lane.
TEST(Ancestry, HoldsWhatCopiedPathsWould) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    Rng rng(Key::from_seed(seed));
    std::vector<std::map<int, double>> paths(40);
    Ancestry ancestry(paths.size());
    for (int t = 0; t < 1500; ++t) {
      const auto kind = rng() % 3;
      const auto column = kind == 0 ? ancestry.column({"x", t}, SiteKind::Sample, {}, DType::Real)
                                    : std::span<double>();
      for (Lane lane = 0; kind < 2 && lane < paths.size(); ++lane) {
        if (kind == 1 && rng() % 2 == 0) continue;
        const double value = paths[lane][t] = rng.uniform();
        kind == 0 ? void(column[lane] = value)
                  : ancestry.put(lane, {"x", t}, SiteKind::Sample, value);
      }
      if (t % 3 == 0) continue;
      std::vector<Lane> ancestors(30 + rng() % 20);
      for (Lane& lane : ancestors) lane = rng() % paths.size();
      if (seed % 2 == 0) std::ranges::sort(ancestors);
      ancestry.select(ancestors);
      decltype(paths) selected;
      for (const Lane lane : ancestors) selected.push_back(paths[lane]);
      paths = std::move(selected);
    }
    const Draws draws(std::move(ancestry));
    const Array values = draws.values("x").values;
    for (Lane lane = 0; lane < paths.size(); ++lane) {
      std::vector<double> held, expected;
      const Array row = values.row(lane);
      std::ranges::copy_if(row.elements(), std::back_inserter(held),
                           [](double x) { return !std::isnan(x); });
      for (const auto& [t, value] : paths[lane]) expected.push_back(value);
      ASSERT_EQ(held, expected);
    }
  }
}

/// Long runs of one parent cross the blocks into which threads cut the lanes.
TEST(Ancestry, PrunesManyLanes) {
  constexpr std::size_t kLanes = 40'000;
  ThreadPool pool(3);
  Ancestry ancestry(kLanes);
  Rng rng(Key::from_seed(1));
  std::vector<double> founders(kLanes);
  std::iota(founders.begin(), founders.end(), 0);
  std::ranges::copy(founders, ancestry.column("founder", SiteKind::Sample, {}, DType::Real).data());
  for (int t = 0; t < 8; ++t) {
    std::vector<Lane> ancestors(kLanes);
    for (Lane& lane : ancestors) lane = rng() % 8 == 0 ? 4000 * (t + 1) : rng() % kLanes;
    std::ranges::sort(ancestors);
    ancestry.select(ancestors, &pool);
    ancestry.column({"x", t}, SiteKind::Sample, {}, DType::Real);
    const std::vector<double> before = founders;
    std::ranges::transform(ancestors, founders.begin(), [&](Lane lane) { return before[lane]; });
  }
  const Array held = Draws(std::move(ancestry)).values("founder").values;
  EXPECT_TRUE(std::ranges::equal(held.elements(), founders));
}

TEST(Ancestry, GrowsWithStepsPlusLanesNotTheirProduct) {
  constexpr std::size_t kLanes = 1000, kSteps = 3000;
  Ancestry ancestry(kLanes);
  Resampler resampler;
  Rng rng(Key::from_seed(1));
  const std::vector<double> weights(kLanes, 1);
  std::size_t most = 0;
  for (std::size_t t = 0; t < kSteps; ++t) {
    ancestry.column({"x", t}, SiteKind::Sample, {}, DType::Real);
    ancestry.select(resampler(Resampling::Multinomial, weights, kLanes, kLanes, rng));
    most = std::max(most, ancestry.bytes());
  }
  EXPECT_LT(most, kLanes * kSteps * sizeof(double) / 10);
}

}  // namespace
}  // namespace worldfork

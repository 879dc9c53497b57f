// The noise kernels of each instruction set, against their laws.
#include <map>
#include <utility>

#include "case.hpp"
#include "random/variates.hpp"

namespace worldfork::lanes {
namespace {

using namespace cases;

class LaneNoise : public EachIsa {};
INSTANTIATE_TEST_SUITE_P(Lanes, LaneNoise, testing::Values(Isa::Baseline, Isa::Avx2, Isa::Avx512));

/// Pearson's statistic against the probabilities of cells, within five standard deviations. Cells
/// are merged until each expects 50 draws.
void expect_fit(std::span<const double> counts, std::span<const double> probabilities,
                double draws) {
  double statistic = 0, cells = 0, seen = 0, expected = 0, left = draws;
  for (std::size_t k = 0; k < counts.size(); ++k) {
    seen += counts[k];
    expected += probabilities[k] * draws;
    left -= probabilities[k] * draws;
    if (k + 1 < counts.size() && (expected < 50 || left < 50)) continue;
    statistic += pow(seen - expected, 2) / expected;
    ++cells;
    seen = expected = 0;
  }
  EXPECT_LT(cbrt(statistic / cells), 1 + 5 * sqrt(2 / (9 * cells))) << cells << " cells";
}

constexpr std::size_t kDraws = 200'000;

/// Counts `values` in cells of `width` from `low` on, the outer two of which take the tails.
void expect_law(std::span<const double> values, double low, double width, std::size_t cells,
                const std::function<double(double)>& cdf) {
  std::vector<double> counts(cells), probabilities(cells);
  const auto last = static_cast<double>(cells - 1);
  for (const double x : values)
    ++counts[static_cast<std::size_t>(std::clamp((x - low) / width, 0.0, last))];
  for (double k = 0, below = 0; double& probability : probabilities) {
    const double upto = ++k > last ? 1 : cdf(low + k * width);
    probability = upto - std::exchange(below, upto);
  }
  expect_fit(counts, probabilities, static_cast<double>(values.size()));
}

TEST_P(LaneNoise, UniformAndNormalDrawsAreThoseOfTheirWords) {
  Case normal, uniform;
  const auto z = normal.run(Noise(normal.tape).normal(), kDraws, GetParam(), {Key{5}});
  const auto u = uniform.run(Noise(uniform.tape).uniform(), kDraws, GetParam(), {Key{5}});
  for (std::size_t i = 0; i < kDraws; ++i) {
    const std::uint64_t bits = Key{5}.split(0).bits(i);
    ASSERT_EQ(u[i], (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52);
    ASSERT_EQ(z[i], ziggurat_normal(bits));
  }
}

TEST(Ziggurat, DrawsAreNormalOutToTheTail) {
  const auto above = [](double x) { return 0.5 * erfc(x / sqrt(2.0)); };
  Rng rng(Key{2});
  std::vector<double> all(1'000'000);
  for (double& x : all) x = ziggurat_normal(rng());
  expect_law(all, -5, 0.1, 100, [&](double x) { return above(-x); });

  // Only the lowest layers reach far out, and there the wedges and the tail matter most.
  constexpr std::size_t kLowest = 8;
  const double start = ziggurat_edges()[kLowest];
  std::vector<double> far;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const double x = abs(ziggurat_normal(rng() / kZigguratLayers * kZigguratLayers + i % kLowest));
    if (x > start) far.push_back(x);
  }
  expect_law(far, start, 0.02, 120, [&](double x) { return 1 - above(x) / above(start); });
  const double expected = 2 * above(start) * kZigguratLayers / kLowest * 1e6;
  EXPECT_NEAR(static_cast<double>(far.size()), expected, 4 * sqrt(expected));
}

TEST_P(LaneNoise, GammaDrawsFollowTheirLaw) {
  const auto check = [&](double a, bool shared, const std::function<double(double)>& cdf) {
    SCOPED_TRACE(a);
    Case c;
    const Expr concentration = c.input({500}, shared ? 1 : 1000, [a] { return a; });
    const Expr draws = Noise(c.tape, {500}).gamma(concentration);
    expect_law(c.run(draws, 1000, GetParam(), {Key{rng_()}}), 0, 0.05, 300, cdf);
  };
  check(0.5, false, [](double x) { return erf(sqrt(x)); });
  check(1, true, [](double x) { return -expm1(-x); });
  check(3, false, [](double x) { return 1 - exp(-x) * (1 + x + x * x / 2); });
}

TEST_P(LaneNoise, CountsAndGammasFollowTheirLaws) {
  const auto check = [&](double cells, const auto& draw, const auto& probability) {
    Case c;
    std::vector<double> counts(static_cast<std::size_t>(cells)), probabilities;
    for (const double k : c.run(draw(Noise(c.tape)), kDraws, GetParam(), {Key{rng_()}})) {
      ++counts.at(static_cast<std::size_t>(k));
    }
    probabilities.reserve(counts.size());
    for (std::size_t k = 0; k < counts.size(); ++k) probabilities.push_back(probability(k));
    expect_fit(counts, probabilities, kDraws);
  };
  for (const double rate : {0.02, 3., 23.9, 24.1, 300., 1e5}) {
    SCOPED_TRACE(rate);
    check(
        1.2 * rate + 100, [&](const Noise& noise) { return noise.poisson(rate); },
        [&](double k) { return exp(k * log(rate) - rate - gammaln(k + 1)); });
  }
  for (const auto& pair : {std::pair{1., .3},
                           {47., .5},
                           {49., .5},
                           {9., .95},
                           {700., .04},
                           {700., .9},
                           {1e5, .3},
                           {1e5, 1e-5}}) {
    const double n = pair.first, p = pair.second;
    SCOPED_TRACE(testing::Message() << n << " trials at " << p);
    check(
        n + 1, [&](const Noise& noise) { return noise.binomial(n, p); },
        [&](double k) {
          return exp(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + k * log(p) +
                     (n - k) * log1p(-p));
        });
  }
  // A Poisson count whose rate is gamma is negative binomial.
  for (const double a : {0.05, 0.9, 1., 2.5, 60.}) {
    SCOPED_TRACE(a);
    check(
        5000, [&](const Noise& noise) { return noise.poisson(20 * noise.gamma(a)); },
        [&](double k) {
          return exp(gammaln(k + a) - gammaln(a) - gammaln(k + 1) + k * log(20. / 21) -
                     a * log(21.));
        });
  }
}

TEST_P(LaneNoise, ADrawDependsOnNeitherItsNeighboursNorTheTiling) {
  constexpr std::size_t kLanes = 700, kSize = 35;
  Case c;
  const Expr x = c.input({kSize}, kLanes,
                         [&] { return rng_() % 9 == 0 ? awkward(rng_) : 40 * rng_.uniform(); });
  const Noise noise(c.tape, {kSize});
  const Expr draws = stack(std::array{noise.normal(), noise.gamma(x), noise.poisson(x),
                                      noise.binomial(floor(5 * x), 0.6)});
  const std::vector<double> together = c.run(draws, kLanes, GetParam(), {Key{3}});
  const Rows all = c.inputs[0].values;
  for (const std::size_t lane : {0, 77, 699}) {
    c.inputs[0].values = {all[lane]};
    const std::vector<double> alone = c.run(draws, 1, GetParam(), {Key{3}, lane, kLanes});
    for (std::size_t e = 0; e < alone.size(); ++e) {
      const double expected = together[e * kLanes + lane], parameter = all[lane][e % kSize];
      ASSERT_TRUE(alone[e] == expected || (std::isnan(alone[e]) && std::isnan(expected)));
      if (e >= kSize && !(parameter >= 0)) {
        ASSERT_TRUE(std::isnan(expected));
      }
    }
  }
}

}  // namespace
}  // namespace worldfork::lanes

#include "worldfork/infer/tempering.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "worldfork/dist/continuous.hpp"

namespace worldfork {
namespace {

/// Seven times N(3, 0.3) in each of nine coordinates, with a standard normal sampler.
Block shifted_normal() {
  const auto log_normal = [](Block::Vector x, double mean, double sd) {
    double total = 0;
    for (const double each : x)
      total -= std::pow((each - mean) / sd, 2) / 2 + std::log(sd * std::sqrt(2 * std::numbers::pi));
    return total;
  };
  return {.size = 9,
          .log_density = [=](Block::Vector x) { return std::log(7) + log_normal(x, 3, 0.3); },
          .sample =
              [](Rng& rng, std::span<double> x) {
                for (double& each : x) each = rng.normal();
              },
          .sample_log_density = [=](Block::Vector x) { return log_normal(x, 0, 1); }};
}

TEST(Tempering, AFunctionIsTemperedAsTraces) {
  const auto model = [](Context& c) {
    const double mu = c.sample("mu", Normal{0.0, 1.0});
    c.observe("y", Normal{mu, 0.1}, 1.0);
    return mu;
  };
  const Posterior post = tempered_smc(model, {.particles = 400, .seed = 1, .waste_free = 4});
  const double exact = -0.5 / 1.01 - std::log(2 * std::numbers::pi * 1.01) / 2;
  EXPECT_NEAR(post.log_evidence(), exact, 4 * post.stats.at("log_evidence_se").item());
  EXPECT_NEAR(post.mean(), 1 / 1.01, 4 * 0.1 / std::sqrt(100));
}

TEST(Tempering, BothMethodsNormaliseABlock) {
  for (const Posterior& post : {tempered_smc(shifted_normal(), {.seed = 1}),
                                parallel_tempering(shifted_normal(), {.warmup = 100, .seed = 1})}) {
    EXPECT_NEAR(post.log_evidence(), std::log(7), 4 * std::sqrt(25.0 / 1000));  // 25 stages
    EXPECT_NEAR(post.draws.mean("theta")[8], 3, 4 * 0.3 / std::sqrt(300));
  }
}

}  // namespace
}  // namespace worldfork

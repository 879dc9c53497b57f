#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <vector>

#include "infer/particle/interaction.hpp"
#include "infer/particle/station.hpp"
#include "worldfork/dist/dist.hpp"
#include "worldfork/infer/particle_gibbs.hpp"

namespace worldfork::particle {
namespace {

/// Gives every decision one answer, and notes the probability of that.
struct Answers {
  std::size_t answer;
  std::vector<double> heard{};
  Script script = [this](std::span<const double> probabilities) {
    heard.push_back(probabilities[answer]);
    return answer;
  };
  Chance chance{{}, &script};
};

TEST(Cascade, ArrivalsOfWeights1441HaveThePublishedOffspring) {
  double survival = 0;
  for (const std::size_t answer : {0, 1}) {
    Answers answers{answer};
    Station station;
    const auto arrive = [&](double weight) {
      return station.arrive(std::log(weight), 1, 4, answers.chance);
    };
    for (const auto [weight, size, each] : {std::array{1, 1, 1}, {4, 2, 2}, {4, 1, 4}}) {
      const Brood brood = arrive(weight);
      EXPECT_EQ(brood.size, size);
      EXPECT_NEAR(std::exp(brood.log_weight), each, 1e-12);
    }
    const Brood last = arrive(1);
    ASSERT_EQ(answers.heard.size(), 1);
    survival += answers.heard[0] * static_cast<double>(last.size);
    EXPECT_NEAR(std::exp(last.log_weight), last.size == 1 ? 2.5 : 1, 1e-12);
  }
  EXPECT_NEAR(survival, 0.4, 1e-12);
}

TEST(Ipmcmc, NodesOfEvidence125AreChosenInProportion) {
  const std::vector log_evidences{0.0, std::log(2.0), std::log(5.0)};
  for (std::size_t node = 0; const double share : {1 / 8.0, 1 / 4.0, 5 / 8.0}) {
    Answers answers{node};
    EXPECT_EQ(choose_nodes(log_evidences, 1, answers.chance), std::vector{node++});
    EXPECT_NEAR(answers.heard.at(0), share, 1e-12);
  }
  Answers answers{2};  // the first run cannot take the second's node, nor the second the first's
  choose_nodes(log_evidences, 2, answers.chance);
  EXPECT_NEAR(answers.heard.at(0), 5 / 6.0, 1e-12);
  EXPECT_EQ(answers.heard.at(1), 0);
}

/// The last observation depends on every state if the model `remembers`.
double lookahead(int steps, bool remembers) {
  const auto model = [=](Context& c) {
    double x = 0, sum = 0;
    for (int t = 0; t < steps; ++t) {
      x = c.sample({"x", t}, Normal{0.9 * x, 1.0});
      c.observe({"y", t}, Normal{x + (t == steps - 1 ? sum : 0), 0.5}, std::sin(t));
      if (remembers) sum += x;
    }
  };
  return pgas(model, {.particles = 4, .seed = 1}, {.draws = 3, .warmup = 0, .chains = 1})
      .stats.at("lookahead")
      .item();
}

TEST(Pgas, ScoresTheFutureOfAFunctionOnlyWhileItsStackDiffers) {
  if (!stacks_can_be_copied()) GTEST_SKIP();
  EXPECT_LT(lookahead(100, false), 10);  // of 50
  EXPECT_GT(lookahead(20, true), 2 * lookahead(20, false));
}

}  // namespace
}  // namespace worldfork::particle

#include "worldfork/trace/gfi.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "worldfork/dist/dist.hpp"
#include "worldfork/infer/exact.hpp"

namespace worldfork {
namespace {

TEST(Gfi, WeighsMovesOfAGaussian) {
  const auto model = program([](Context& c) {
    const double mu = c.sample("mu", Normal{0.0, 1.0});
    c.observe("y", Normal{mu, 1.0}, 1.0);
    return mu;
  });
  EXPECT_NEAR(gfi::generate(model, {{"mu", 0.5}}).log_weight, -2.087877, 1e-6);
  EXPECT_NEAR(gfi::assess(model, {{"mu", 0.5}}), -2.087877, 1e-6);

  const gfi::Trace old = gfi::update(gfi::simulate(model), {{"mu", 0.0}}).trace;
  const auto [trace, log_weight, discard] = gfi::update(old, {{"mu", 0.5}});
  EXPECT_NEAR(log_weight, 0.25, 1e-12);
  EXPECT_EQ(std::any_cast<double>(trace.value), 0.5);
  ASSERT_EQ(discard.size(), 1U);
  EXPECT_EQ(discard[0].value.item(), 0.0);

  const gfi::Weighted moved = gfi::regenerate(old, Selector::name("mu"), {.seed = 1});
  const double residual = 1 - moved.trace["mu"].item();
  EXPECT_NE(residual, 1);
  EXPECT_NEAR(moved.log_weight, (1 - residual * residual) / 2, 1e-12);
}

TEST(Exact, SumsOverRunsOfDifferentLengths) {
  const auto model = [](Context& c) {
    if (c.sample("b", Bernoulli{0.5}) == 0) return 0;
    const int z = c.sample("z", Bernoulli{0.5});
    c.factor("w", std::log(z == 1 ? 4.0 : 2.0), {.barrier = true});
    return 1 + z;
  };
  const Posterior post = exact(model);
  EXPECT_NEAR(post.log_evidence(), std::log(2.0), 1e-12);
  EXPECT_NEAR(post.mean(), 1.25, 1e-12);
  const Rule seen{.where = Selector::name("z"), .action = Action::Constrain, .value = 1.0};
  EXPECT_NEAR(exact(model, {.policy = {.rules = {seen}}}).log_evidence(), std::log(1.5), 1e-12);
}

}  // namespace
}  // namespace worldfork

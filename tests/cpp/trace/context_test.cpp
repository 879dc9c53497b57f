// The sites of a C++ model: their weights, their addresses, and their errors.
#include <functional>
#include <future>
#include <numbers>
#include <random>

#include "trace/checks.hpp"

namespace worldfork {
namespace {

using namespace checks;

constexpr FactorOptions kBarrier{.barrier = true};

template <class F>
std::vector<std::string> labels(const F& model) {
  const Trace trace = handle(model, {}).at(0).trace;
  std::vector<std::string> all;
  for (const Entry* entry : trace.entries()) all.push_back(entry->address.label());
  return all;
}

TEST(Context, EvidenceAndMeanAgreeWithTheKalmanFilter) {
  const std::vector<double> ys = {0.4, -1.1, 0.9, 2.5, 1.7, 3.2};
  double log_evidence = 0;
  double mean = 0;
  double variance = 0;
  for (const double y : ys) {
    variance += 1;
    log_evidence -= 0.5 * (std::pow(y - mean, 2) / (variance + 1) +
                           std::log(2 * std::numbers::pi * (variance + 1)));
    variance /= variance + 1;
    mean += variance * (y - mean);
  }
  const auto step = [](Context& c, double x, double y) {
    x = c.sample("x", Normal{x, 1.0});
    c.observe("y", Normal{x, 1.0}, y);
    return x;
  };
  const auto model = worlds_model([&](Context& c) { return c.scan(step, 0.0, ys); });
  expect_exact(*model, log_evidence, mean, {.particles = 16});

  const Posterior posterior = smc(*model, {.particles = 20, .seed = 1});
  const Array paths = posterior["x"];
  ASSERT_EQ(paths.shape(), Shape({20, 6}));
  for (std::size_t i = 0; i < 20; ++i) EXPECT_EQ(paths[6 * i + 5], posterior.returned<double>(i));
  EXPECT_EQ(smc(*model, {.particles = 20, .seed = 1, .keep = {}}).log_evidence(),
            posterior.log_evidence());
}

struct Sensor {
  virtual ~Sensor() = default;
  [[gnu::noinline]] virtual void read(Context& c, double x, int depth) const {
    if (depth > 0) return read(c, x, depth - 1);
    c.observe("y", Normal{x, 1}, 2);
  }
};

TEST(Context, ASiteInAHelperCounts) {
  const Sensor sensor;
  const std::function<void(Context&, double)> helpers[] = {
      [&](Context& c, double x) { sensor.read(c, x, 3); },
      [&](Context& c, double x) {
        std::ranges::for_each(std::vector{x}, [&](double each) { sensor.read(c, each, 0); });
      },
      [&](Context& c, double x) {
        try {
          sensor.read(c, x, 0);
        } catch (const std::exception&) {
          ADD_FAILURE() << "the signal that abandons a run is a std::exception";
        }
      }};
  for (const auto& helper : helpers) {
    expect_exact(*worlds_model([&](Context& c) {
      const double x = c.sample("x", Normal{0, 1});
      helper(c, x);
      return x;
    }),
                 -2.265512, 1);
  }
  expect_error(Cause::Model, {"'y'", "another thread"}, [&] {
    run([&](Context& c) { std::async(std::launch::async, [&] { sensor.read(c, 0, 0); }).get(); });
  });
}

TEST(Context, WeightsAreRightWhateverTheBarriers) {
  expect_exact(*worlds_model([](Context& c) {
    const int bit = c.sample("bit", Bernoulli{0.5});
    for (int i = 0; i < 2 * bit; ++i) c.factor({}, std::log(0.5), kBarrier);
    return bit;
  }),
               std::log(0.625), 0.2);
  expect_exact(*worlds_model([](Context& c) {
    const double x = c.sample("x", Uniform{0, 1});
    c.factor("w", std::log1p(x) - 10'000);
    return x;
  }),
               std::log(1.5) - 10'000, 5.0 / 9);
  const auto twice = worlds_model([](Context& c) {
    const int bit = c.sample("bit", Bernoulli{0.5});
    for (int i = 0; i < 2; ++i) c.factor({"w", i}, std::log(bit == 1 ? 0.9 : 0.1), kBarrier);
    return bit;
  });
  for (const double threshold : {0.0, 0.5, 1.0}) {
    expect_exact(*twice, std::log(0.41), 81.0 / 82,
                 {.particles = 2, .resample_threshold = threshold});
  }
}

TEST(Context, AProposalOrAKernelIsCorrectedFor) {
  expect_exact(*worlds_model([](Context& c) {
    const double x = c.sample("x", Normal{0, 1}, Normal{2, 1.5});
    c.observe("y", Normal{x, 1}, 2);
    return x;
  }),
               -2.265512, 1);

  const auto model = [](Context& c) {
    const double mu = c.sample("mu", Normal{0, 1}) + c.deterministic("shift", 0.0);
    c.observe("y", Normal{mu, 1}, 1);
    c.sample("later", Normal{0, 1});
  };
  const SiteKernel exact = [](const Site& site, const Trace& trace, Rng& rng) {
    EXPECT_EQ(trace.size(), site.address == Address("mu") ? 0 : 3);
    if (trace.size() > 0) return std::optional<Choice>();
    const Normal posterior{0.5, std::sqrt(0.5)};
    const double value = posterior.draw(rng);
    return std::optional<Choice>(
        {value, site.law.log_prob(value).item() - posterior.log_prob(value)});
  };
  EXPECT_NEAR(run(model, {.particles = 3, .policy = {.kernel = exact}}).log_evidence(), -1.515512,
              1e-6);
}

TEST(Context, ArraysAndMissingData) {
  const std::vector<double> ys = {1, kNaN, 3};
  const auto whole = [&](Context& c) {
    const Expr m = c.sample("m", Normal{0, 1}, Shape{1});
    c.observe("y", Normal{m[0], 1}, ys);
    return m.item();
  };
  const auto each = [&](Context& c) {
    const double m = c.sample("m", Normal{0, 1});
    for (int t = 0; t < 3; ++t) c.observe({"y", t}, Normal{m, 1}, ys[t], {.barrier = false});
    return m;
  };
  expect_exact(*worlds_model(whole), -4.720517, 4.0 / 3);
  expect_exact(*worlds_model(each), -4.720517, 4.0 / 3);
  EXPECT_EQ(run(whole)["m"].shape(), Shape({50, 1}));
  EXPECT_EQ(run(each).stats.at("missing").item(), 1);
  EXPECT_EQ(run(each).stats.at("ess_history").size(), 0);
}

TEST(Context, ARunStopsAtZeroWeight) {
  int alive = 0;
  const auto model = [&](Context& c) {
    const Alive local(alive);
    const double x = c.sample("x", Normal{0, 1});
    c.require(x > 0);
    c.sample("z", Normal{0, x});
    return x;
  };
  expect_exact(*worlds_model(model), std::log(0.5), std::sqrt(2 / std::numbers::pi),
               {.particles = 24}, 100);
  EXPECT_EQ(alive, 0);
}

TEST(Context, AddressesJoinScopesNamesAndSteps) {
  const auto model = [](Context& c) {
    const auto inner = [](Context& step, int count, int) {
      return std::pair{count + 1, step.sample("x", Bernoulli{1.0}) + count};
    };
    const auto outer = [&](Context& step, int, int) {
      const auto [count, outputs] = step.scope(
          "in", [&](Context& scoped) { return scoped.scan(inner, 0, std::array{0, 0}); });
      EXPECT_EQ(outputs, (std::vector{1, 2}));
      return count;
    };
    c.scope({"unit", 7}, [&](Context& unit) { return unit.scan(outer, 0, std::array{0, 0}); });
    c.sample("x", Normal{0, 1});
  };
  EXPECT_EQ(labels(model),
            (std::vector<std::string>{Address("unit", 7, "in", "x", 0, 0).label(),
                                      Address("unit", 7, "in", "x", 0, 1).label(),
                                      Address("unit", 7, "in", "x", 1, 0).label(),
                                      Address("unit", 7, "in", "x", 1, 1).label(), "x"}));
  EXPECT_EQ(run(model)[Address("unit", 7, "in", "x")].shape(), Shape({50, 2, 2}));

  constexpr int kLine = __LINE__ + 2;
  const auto unnamed = labels([](Context& c) {
    for (int i = 0; i < 70; ++i) c.sample({}, Normal{0, 1});
  });
  for (int i = 0; i < 70; ++i) EXPECT_EQ(unnamed[i], Address("context_test.cpp", kLine, i).label());
}

TEST(Context, ARepeatedAddressIsFoundInAnyOrderOfSites) {
  // Each run takes its own subset of 300 names, and one run in eight may then repeat one.
  for (const bool repeats : {false, true}) {
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      const auto model = [&](Context& c) {
        const auto start = c.sample("start", DiscreteUniform{0, 299});
        const auto stride = std::array{1, 7, 299}.at(seed % 3);
        const auto count = c.sample("count", DiscreteUniform{100, 300});
        for (int i = 0; i < count; ++i) {
          c.factor({"n", (start * (seed % 2) + i * stride) % 300}, 0.0, {.barrier = i % 50 == 0});
        }
        const auto again = c.sample("again", DiscreteUniform{0, count - 1});
        if (repeats && again % 8 == 0)
          c.factor({"n", (start * (seed % 2) + again * stride) % 300}, 0.0);
      };
      const auto sweep = [&] { run(model, {.particles = repeats ? 100U : 10U, .seed = seed}); };
      repeats ? expect_error(Cause::Model, {"('n', ", "already used"}, sweep) : sweep();
    }
  }
  expect_error(Cause::Model, {"('a', 'b')", "already used"}, [] {
    run([](Context& c) {
      c.scope("a", [](Context& a) { a.sample("b", Normal{0, 1}); });
      c.observe({std::string("a"), "b"}, Normal{0, 1}, std::vector{1.0});
    });
  });
}

TEST(Context, BadInputNamesTheSiteAndEndsEveryRun) {
  int alive = 0;
  const auto expect = [&](Cause cause, std::initializer_list<std::string> words,
                          const std::function<void(Context&, double)>& rest, Limits limits = {}) {
    const auto model = [&](Context& c) {
      const Alive local(alive);
      const double x = c.sample("x", Uniform{0, 1});
      c.factor("pause", 0.0, kBarrier);
      try {
        rest(c, x);
      } catch (...) {  // NOLINT(bugprone-empty-catch): a model cannot hide the engine's errors
      }
    };
    expect_error(cause, words, [&] { run(model, {.particles = 50, .limits = limits}); });
    EXPECT_EQ(alive, 0);
  };
  expect(Cause::ZeroWeight, {"'y'", "observing 2"},
         [](Context& c, double x) { c.observe("y", Uniform{0, x}, 2); });
  expect(Cause::Numerical, {"'w'", "NaN"},
         [](Context& c, double x) { c.factor("w", std::log(x - 0.2)); });
  expect(Cause::Numerical, {"'w'", "+inf"}, [](Context& c, double) { c.factor("w", kInfinity); });
  expect(Cause::Numerical, {"'z'", "context_test.cpp:", "scale"},
         [](Context& c, double x) { c.sample("z", Normal{0, x - 0.2}); });
  expect(Cause::Data, {"'k'", "2.5"}, [](Context& c, double) { c.observe("k", Poisson{3}, 2.5); });
  expect(Cause::Unsupported, {"'f'"}, [](Context& c, double) { c.sample("f", Flat<double>{}); });
  expect(Cause::Model, {"'z'", "inside an effect"},
         [](Context& c, double) { c.effect([&] { c.sample("z", Normal{0, 1}); }); });
  expect(Cause::Model, {"slot"}, [](Context& c, double) { c.effect([&] { c.slot(1); }); });
  const auto endless = [](Context& c, double) {
    for (int t = 0;; ++t) c.sample({"z", t}, Normal{0, 1});
  };
  expect(Cause::Limit, {"('z', 998)", "`sites`"}, endless, {.sites = 1000});
  expect(Cause::Limit, {"'z'", "`memory`"}, endless, {.memory = 1 << 20});
}

double descend(Context& c, int level) {
  volatile char ballast[4096] = {};
  const double x = c.sample({"x", level}, Normal{0, 1});
  return x > 100 ? x : descend(c, level + 1) * x + ballast[level % 4096];
}

TEST(Context, ARecursionThatFillsTheStackIsAnError) {
  expect_error(Cause::Limit, {"('x', ", "stack"}, [] { run([](Context& c) { descend(c, 0); }); });
}

TEST(Context, TheMonitorStopsARunThatNeverEnds) {
  int alive = 0;
  const auto model = [&](Context& c) {
    const Alive local(alive);
    while (true) c.sample({}, Normal{0, 1});
  };
  const OnProgress interrupt = [](const Progress&) { throw std::domain_error("interrupted"); };
  EXPECT_THROW(run(model, {.progress = interrupt}), std::domain_error);
  EXPECT_EQ(alive, 0);
}

TEST(Context, NestedInferenceKeepsItsSitesToItself) {
  // A fair bit weighted (1, 3), drawn by two inner particles, and weighted by their evidence.
  const auto inner = worlds_model([](Context& c) {
    const int bit = c.sample("bit", Bernoulli{0.5});
    c.factor("w", bit * std::log(3.0), kBarrier);
    return bit;
  });
  const auto outer = [&](Context& c) {
    const auto [log_evidence, p] = [&] {
      const Posterior fit = smc(*inner, {.particles = 2, .seed = c.rng()()});
      return std::pair{fit.log_evidence(), std::min(fit.mean(), 1.0)};
    }();
    c.factor("w", log_evidence, kBarrier);
    return c.sample("bit", Bernoulli{p});
  };
  expect_exact(*worlds_model(outer), std::numbers::ln2, 0.75,
               {.particles = 3, .resample_threshold = 1}, 300);
  expect_error(Cause::Model, {"'z'", "nested inference"}, [] {
    run([](Context& c) { run([&](Context&) { c.sample("z", Normal{0, 1}); }); });
  });
}

TEST(Context, NestedInferenceFollowsTheOuterSeedAndIsLabelled) {
  const auto inner = worlds_model([](Context& c) {
    const int bit = c.sample("bit", Bernoulli{0.5});
    c.factor("w", bit * std::log(3.0));
    return bit;
  });
  const auto outer = [&](Context& c) {
    const Posterior fit = importance(*inner, {.particles = 2});  // alive, so that forks replay
    c.factor("first", 0, kBarrier);
    const int bit = c.sample("bit", Bernoulli{std::min(fit.mean(), 1.0)});
    c.factor("second", 0, kBarrier);
    return bit;
  };
  const SmcOptions options{.particles = 2000, .seed = 1};
  const Posterior post = smc(outer, options);
  EXPECT_NEAR(post.mean(), 0.625, 4 * std::sqrt(0.625 * 0.375 / 2000));
  EXPECT_EQ(post.mean(), smc(outer, options).mean());
  ASSERT_EQ(post.warnings.size(), 1);
  EXPECT_NE(post.warnings[0].find("approximate"), std::string::npos);
  expect_error(Cause::ZeroWeight, {"zero weight"},
               [] { smc([](Context&) { smc([](Context& c) { c.require(false); }); }); });
}

TEST(Context, SimulatesForwardOutsideInference) {
  const auto model = [](auto& c) {
    const typename std::remove_reference_t<decltype(c)>::Real x =
        c.sample("x", Normal{3, 1}, Normal{-100, 1});
    c.observe("y", Normal{x, 1}, 50);
    return c.slot(x).get() + c.effect([] { return 1; });
  };
  double total = 0;
  for (int seed = 0; seed < 400; ++seed) total += simulate(model, seed);
  EXPECT_NEAR(total / 400, 4, 4 / std::sqrt(400));
  EXPECT_EQ(simulate(model, 1), simulate(model, 1));
}

}  // namespace
}  // namespace worldfork

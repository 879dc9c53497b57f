// Forks of C++ models: by stack copy, by replay, and what must be refused.
#include <array>
#include <map>
#include <numbers>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "trace/checks.hpp"

namespace worldfork {
namespace {

using namespace checks;

constexpr FactorOptions kBarrier{.barrier = true};

/// Five fair bits, each 1 with weight 3, are given to `count`.
template <class Count>
void count_bits(Context& c, const Count& count) {
  for (int i = 0; i < 5; ++i) {
    const int bit = c.sample({"bit", i}, Bernoulli{0.5});
    count(bit);
    c.factor({"weight", i}, bit * std::log(3.0), kBarrier);
  }
}

template <class F>
void expect_counts(const F& model, bool copies) {
  expect_exact(*worlds_model(model), 5 * std::numbers::ln2, 3.75,
               {.particles = 4, .resample_threshold = 1}, 300);
  const Posterior posterior = run(model);
  EXPECT_LE(posterior.quantile(1), 5);
  EXPECT_EQ(replayed(posterior) == 0, copies && stacks_can_be_copied());
}

TEST(Forks, CopyTheStackWhenNothingIsOwned) {
  expect_counts(
      [](Context& c) {
        std::array<int, 2> counts{};
        int* ones = &counts[1];
        count_bits(c, [&](int bit) { ++counts.at(bit); });
        return *ones;
      },
      true);
  expect_counts(
      [](Context& c) {
        const auto bits = c.slot(std::vector<int>());
        count_bits(c, [&](int bit) { bits.update([&](auto& all) { all.push_back(bit); }); });
        return bits.get([](const auto& all) { return std::reduce(all.begin(), all.end()); });
      },
      true);
  expect_counts(
      [](Context& c) {
        const auto step = [](Context& inner, int none, int) {
          const int bit = inner.sample("bit", Bernoulli{0.5});
          inner.factor("weight", bit * std::log(3.0), kBarrier);
          return std::pair{none, bit};
        };
        const std::vector<int> bits = c.scan(step, 0, std::views::iota(0, 5)).second;
        return std::reduce(bits.begin(), bits.end());
      },
      true);
}

TEST(Forks, ReplayWhenALocalOwnsMemory) {
  expect_counts(
      [](Context& c) {
        std::vector<int> bits;
        count_bits(c, [&](int bit) { bits.push_back(bit); });
        return std::reduce(bits.begin(), bits.end());
      },
      false);
  expect_counts(
      [](Context& c) {
        std::string ones(100, '-');
        count_bits(c, [&](int bit) { ones.append(bit, '1'); });
        return static_cast<int>(ones.size()) - 100;
      },
      false);
  expect_counts(
      [](Context& c) {
        const auto counts = std::make_unique<std::map<int, int>>();
        count_bits(c, [&](int bit) { ++(*counts)[bit]; });
        return (*counts)[1];
      },
      false);
  expect_counts(
      [](Context& c) {
        const auto ones = c.slot(0);
        ones.update([&](int& count) { count_bits(c, [&](int bit) { count += bit; }); });
        return ones.get();
      },
      false);
}

TEST(Forks, DrawFromStreamsOfTheirOwn) {
  for (const bool owning : {false, true}) {
    int alive = 0;
    const auto draws = [](Context& c) {
      Generator generator = c.rng();
      const double x = c.sample("x", Normal{0, 1});
      c.observe("y", Normal{x, 0.001}, 0);
      return std::array{x, c.sample("z", Normal{0, 1}), std::normal_distribution<>()(generator)};
    };
    const Posterior posterior = run([&](Context& c) {
      if (!owning) return draws(c);
      const Alive local(alive);
      return draws(c);
    });
    std::set<double> distinct[3];
    for (std::size_t i = 0; i < 50; ++i) {
      for (int k = 0; k < 3; ++k)
        distinct[k].insert(posterior.returned<std::array<double, 3>>(i)[k]);
    }
    EXPECT_LE(distinct[0].size(), 2);
    EXPECT_EQ(distinct[1].size(), 50);
    EXPECT_EQ(distinct[2].size(), 50);
  }
}

/// A random program: its samples decide which sites it reaches, and how deep its stack is. It owns
/// something at the steps whose bit is set in `owning`.
struct Wanderer {
  std::uint64_t script;
  std::uint32_t owning;
  int* alive;

  [[gnu::noinline]] double step(Context& c, int t, int depth, double x) const {
    if (depth > 0) return 0.5 * step(c, t, depth - 1, x) + 1;
    switch ((script >> static_cast<unsigned>(2 * t) & 3U) + (x > 0 ? 1 : 0)) {
      case 0:
        x += c.sample({"count", t}, Poisson{2});
        break;
      case 1:
        x += c.sample({}, Normal{0, 1}, Normal{0.5, 2});
        break;
      case 2:
        x -= c.effect([&] { return static_cast<double>(c.rng()() % 3); });
        break;
      case 3:
        x -= static_cast<double>(c.rng()() % 3);
        break;
      default:
        c.require(c.sample({"pass", t}, Bernoulli{0.97}) == 1);
    }
    x = c.sample({"x", t}, Normal{0.5 * x, 1});
    c.observe({"y", t}, Normal{x, 2}, 0.5);
    return x;
  }

  double operator()(Context& c) const {
    const Slot<double> total = c.slot(0.0);
    double x = 0;
    for (int t = 0; t < 30 && x < 3.5; ++t) {
      const int depth = static_cast<int>(std::abs(x) * 10) % 4;
      if ((owning >> static_cast<unsigned>(t) & 1U) != 0) {
        const Alive local(*alive);
        x = step(c, t, depth, x);
      } else {
        x = step(c, t, depth, x);
      }
      total.set(total.get() + x);
    }
    return total.get();
  }
};

/// The weights and results after random selections and forks of a whole population.
std::vector<double> wander(const Wanderer& model, const Policy& policy) {
  std::mt19937 random(model.script);
  auto population = worlds_model(model)->populate({.size = 6, .key = Key{model.script}});
  std::vector<double> seen;
  for (bool waiting = true; waiting;) {
    std::vector<double> log_weights(population->size());
    waiting = population->advance({.policy = &policy, .log_weight = log_weights});
    seen.insert(seen.end(), log_weights.begin(), log_weights.end());
    std::vector<Lane> ancestors(4 + random() % 6);
    for (Lane& ancestor : ancestors) ancestor = random() % population->size();
    if (random() % 3 != 0) population->select(ancestors);
    if (random() % 5 == 0) population = population->fork(Key{random()});
  }
  for (const std::any& result : population->returns().objects) {
    seen.push_back(result.has_value() ? std::any_cast<double>(result) : 0);
  }
  return seen;
}

TEST(Forks, AgreeBetweenCopyReplayAndTheGeneralPath) {
  const Policy general{.kernel = [](auto&&...) { return std::optional<Choice>(); }};
  std::mt19937_64 random(1);
  int alive = 0;
  for (int trial = 0; trial < 25; ++trial) {
    const std::uint64_t script = random();
    const auto some = static_cast<std::uint32_t>(random());
    const std::vector<double> copied = wander({script, 0, &alive}, {});
    ASSERT_EQ(wander({script, ~0U, &alive}, {}), copied);
    ASSERT_EQ(wander({script, some, &alive}, {}), copied);
    ASSERT_EQ(wander({script, some, &alive}, general), wander({script, 0, &alive}, general));
    ASSERT_EQ(alive, 0);
  }
  const auto walk = [](Context& c) {
    double x = 0;
    for (int t = 0; t < 100; ++t) {
      x = c.sample({"x", t}, Normal{x, 1});
      x += c.sample({"jitter", t}, Uniform{-1, 1}, Normal{0, 0.5});
      c.observe({"y", t}, StudentT{3, x, 1}, t % 3);
    }
  };
  EXPECT_NEAR(run(walk, {.particles = 10}).log_evidence(),
              run(walk, {.particles = 10, .policy = general}).log_evidence(), 1e-9);
}

TEST(Forks, WarnOnceWhenReplayIsQuadratic) {
  int alive = 0;
  const auto owning_every = [&](int period) {
    const auto step = [](Context& c, int t) {
      c.observe({"y", t}, Normal{c.sample({"x", t}, Normal{0, 1}), 1}, 0);
    };
    return run(
        [&](Context& c) {
          for (int t = 0; t < 150; ++t) {
            if (t % period != 0) {
              step(c, t);
              continue;
            }
            const Alive local(alive);
            step(c, t);
          }
        },
        {.particles = 20, .resample_threshold = 1});
  };
  const Posterior always = owning_every(1);
  ASSERT_EQ(always.warnings.size(), 1);
  EXPECT_NE(always.warnings[0].find("square"), std::string::npos);
  if (stacks_can_be_copied()) {
    // Replay starts at the last barrier that could be copied.
    EXPECT_LT(replayed(owning_every(2)), 150 * 20);
  }
}

TEST(Forks, NeverRepeatAnEffect) {
  int calls = 0;
  const Posterior posterior = run([&](Context& c) {
    std::vector<int> tickets;
    for (int t = 0; t < 4; ++t) {
      try {
        tickets.push_back(c.effect([&] {
          return ++calls % 7 != 0 ? calls : throw std::runtime_error(std::to_string(calls));
        }));
      } catch (const std::runtime_error& refused) {
        tickets.push_back(std::stoi(refused.what()));
      }
      c.factor({"w", t}, tickets.back() % 3, kBarrier);
    }
    return tickets;
  });
  EXPECT_GT(replayed(posterior), 0);
  EXPECT_EQ(calls, 4 * 50);
  for (int t = 0; t < 4; ++t) EXPECT_EQ((posterior.returned<std::vector<int>>(7)[t] - 1) / 50, t);
}

TEST(Forks, ExposeStateOutsideTheWorld) {
  double scratch = 0;
  expect_error(Cause::Model, {"outside its world", "'second'", "forks_test.cpp"}, [&] {
    run([&](Context& c) {
      scratch = c.sample("x", Normal{0, 1});
      c.observe("first", Normal{scratch, 1}, 0);
      c.observe("second", Normal{scratch, 1}, 0);
      c.observe("third", Normal{0, 1}, 0);
    });
  });
  expect_error(Cause::Model, {"outside its world", "returned another value"}, [&] {
    run([&](Context& c) {
      scratch = c.sample("x", Normal{0, 1});
      c.observe("y", Normal{scratch, 1}, 0);
      return std::vector{scratch};
    });
  });
  int runs = 0;
  expect_error(Cause::Model, {"outside its world", "'y'", "log density"}, [&] {
    run([&](Context& c) { c.observe("y", Normal{++runs, 1}, std::vector{1.0, 2.0}); });
  });
  expect_error(Cause::Model, {"outside its world", "other sites"},
               [&] { run([&](Context& c) { c.factor({"run", ++runs}, 0.0); }); });
}

TEST(Forks, ASwallowedAbandonIsThrownAgain) {
  int alive = 0;
  int escaped = 0;
  const auto model = [&](Context& c) {
    const Alive local(alive);
    const double x = c.sample("x", Normal{0, 1});
    bool swallowed = false;
    try {
      c.observe("y", Normal{x, 1}, 2);
    } catch (...) {
      swallowed = true;
    }
    c.sample("z", Normal{0, 1});
    escaped += swallowed ? 1 : 0;
    return x;
  };
  expect_exact(*worlds_model(model), -2.265512, 1);
  EXPECT_EQ(escaped, 0);
  EXPECT_EQ(alive, 0);
}

TEST(Forks, AModelThatSwallowsEverySignalIsDropped) {
  int signals = 0;
  const auto model = [&](Context& c) {
    for (int t = 0;; ++t) {
      try {
        c.factor({"w", t}, -kInfinity);
      } catch (...) {
        ++signals;
      }
    }
  };
  expect_error(Cause::ZeroWeight, {"('w', 0)"}, [&] { run(model, {.particles = 1}); });
  EXPECT_GT(signals, 1);
}

[[gnu::noinline]] void sealed(Context& c) noexcept { c.observe("y", Normal{0, 1}, 0); }

TEST(Forks, RefuseABarrierInANoexceptFunction) {
  expect_error(Cause::Model, {"noexcept"}, [] { run([](Context& c) { sealed(c); }); });
}

TEST(Forks, KeepEachRunsExceptionInFlight) {
  const auto model = [](Context& c) {
    try {
      try {
        throw c.sample("x", Normal{0, 1});  // NOLINT(bugprone-std-exception-baseclass)
      } catch (double x) {
        c.observe("y", Normal{x, 1}, 2);
        throw;
      }
    } catch (double x) {
      return x;
    }
  };
  const Posterior posterior = run(model);
  for (std::size_t i = 0; i < 50; ++i) EXPECT_EQ(posterior.returned<double>(i), posterior["x"][i]);
  EXPECT_EQ(std::current_exception(), nullptr);
}

TEST(Forks, ShareThePrefixOnlyWhenAsked) {
  int calls = 0;
  const auto model = [&](Context& c) {
    c.effect([&] { ++calls; });
    const double x = c.sample("x", Normal{0, 1});
    c.observe("y", Normal{x, 1}, 2);
    return x;
  };
  run(model);
  EXPECT_EQ(std::exchange(calls, 0), 50);
  expect_exact(*worlds_model(model), -2.265512, 1, {.particles = 4, .share_prefix = true});
  EXPECT_EQ(calls, 1000);
  const Array xs =
      run(model, {.particles = 50, .resample_threshold = 0, .share_prefix = true})["x"];
  EXPECT_EQ(std::set(xs.elements().begin(), xs.elements().end()).size(), 50);
}

TEST(Population, AdvancesASubsetWithPerLaneValuesAndGivesTheTermsApart) {
  const auto population = worlds_model([](Context& c) {
                            const double mu = c.sample("mu", Normal{0, 1});
                            c.observe("y", Normal{mu, 1}, 1);
                            c.observe("z", Normal{mu, 1}, 1);
                            return mu;
                          })->populate({.size = 3, .densities = true});
  const double values[] = {0.5, 7, 1};
  const Policy policy{
      .rules = {{.where = Selector::name("mu"), .value = Array(values), .per_lane = true}}};
  const Lane subset[] = {0, 2};
  std::vector<double> weight(3), prior(3), likelihood(3);
  EXPECT_TRUE(population->advance({.policy = &policy,
                                   .subset = subset,
                                   .log_weight = weight,
                                   .log_prior = prior,
                                   .log_likelihood = likelihood}));
  EXPECT_NEAR(weight[0], -2.087877, 1e-6);
  EXPECT_EQ(weight[1], 0);
  EXPECT_NEAR(prior[2], -1.418939, 1e-6);
  EXPECT_NEAR(likelihood[2], -0.918939, 1e-6);

  weight[1] = -kInfinity;
  EXPECT_FALSE(population->advance({.to_end = true, .log_weight = weight}));
  EXPECT_NEAR(weight[0], -2.087877 - 1.043939, 1e-6);
  const Returns returns = population->returns();
  EXPECT_EQ(std::any_cast<double>(returns.objects[2]), 1);
  EXPECT_FALSE(returns.objects[1].has_value());
}

}  // namespace
}  // namespace worldfork

// What runs on several threads. `tests/run threads` runs it under ThreadSanitizer.
#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "worldfork/core/executor.hpp"
#include "worldfork/dist/dist.hpp"
#include "worldfork/graph/compile.hpp"
#include "worldfork/infer/filter.hpp"
#include "worldfork/infer/hamiltonian.hpp"
#include "worldfork/infer/mcmc.hpp"
#include "worldfork/infer/particle_gibbs.hpp"
#include "worldfork/infer/tempering.hpp"
#include "worldfork/trace/step_model.hpp"

namespace worldfork {
namespace {

/// A new thread for each task, so that every helper takes part however busy the machine is.
class Spawner final : public Executor {
 public:
  std::size_t concurrency() const noexcept override { return 3; }
  void run(std::size_t count, Task<std::size_t> task) noexcept override {
    ++calls;
    std::vector<std::jthread> threads;
    for (std::size_t index = 1; index < count; ++index) threads.emplace_back(task, index);
    std::this_thread::yield();
    task(0);
  }
  std::atomic<int> calls = 0;
};

Compiled walk() {
  return compile([](auto& c) {
    const auto drift = c.sample("drift", Normal{0.0, 1.0});
    auto x = drift;
    for (int t = 0; t < 4; ++t) {
      x = c.sample({"x", t}, Normal{x + drift, 1.0});
      c.observe({"y", t}, Normal{x, 0.5}, 1.0 * t);
    }
    return x + drift;
  });
}

void expect_same(const Posterior& a, const Posterior& b) {
  EXPECT_EQ(a.evidence_estimate, b.evidence_estimate);
  EXPECT_TRUE(std::ranges::equal(a.weights(), b.weights()));
  const Array first = a["x"], second = b["x"];
  EXPECT_TRUE(std::ranges::equal(first.elements(), second.elements()));
}

TEST(ThreadPool, RunsEachPartOnceEvenFromInsideAnother) {
  ThreadPool pool(3);
  std::vector<int> counts(100);
  for (int round = 0; round < 300; ++round) {
    for_each_part(&pool, 3, 10, [&](std::size_t row, std::size_t) {
      for_each_part(&pool, 2, 10, [&](std::size_t k, std::size_t) { ++counts[row * 10 + k]; });
    });
  }
  EXPECT_EQ(counts, std::vector(100, 300));
}

TEST(ThreadPool, RunsTasksAtOnceAndReportsWhileItWaits) {
  std::atomic<bool> begun = false, heard = false;
  const auto task = [&](std::size_t index) {
    if (index == 0) return begun.wait(false);
    begun = true;
    begun.notify_one();
    heard.wait(false);
  };
  ThreadPool(2).run(2, task, [&] {
    heard = true;
    heard.notify_one();
  });
  EXPECT_TRUE(heard);
}

TEST(ThreadPool, TakesItsSizeFromTheAffinity) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(ThreadPool().concurrency(), 1);
  }).join();
}

TEST(Threads, PassOnTheErrorOfTheEarliestPart) {
  Spawner spawner;
  try {
    for_each_part(&spawner, 3, 90, [](std::size_t part, std::size_t) {
      if (part >= 29) fail(Cause::Data, part);
    });
    ADD_FAILURE();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "29");
  }
}

TEST(Threads, ChangeNoBitOfAFilter) {
  const Compiled model = walk();
  SmcOptions options{.particles = 50'001, .seed = 1, .threads = 1};
  const Posterior alone = smc(model, options);
  options.threads = 3;
  expect_same(smc(model, options), alone);
  Spawner spawner;
  expect_same(smc(model, {.particles = 50'001, .seed = 1, .executor = &spawner}), alone);
  EXPECT_GT(spawner.calls.exchange(0), 0);
  smc(model, {.particles = 1000, .executor = &spawner});
  EXPECT_EQ(spawner.calls, 0);
}

/// Some lanes lose their weight, and some reach a site that others do not.
void jump(StepContext& c, double& x, double y) {
  if (c.sample("jumps", Bernoulli{0.02}) == 1) x += c.sample("size", Normal{0.0, 3.0});
  c.require(c.rng().uniform() < 0.9);
  x = c.sample("x", Normal{x, 1.0});
  c.observe("y", Normal{x, 0.5}, y);
}

template <class State>
void check_step_model(std::size_t particles) {
  const auto init = [](StepContext&) { return State{0.0}; };
  const auto step = [](StepContext& c, State& state, double y) { jump(c, state[0], y); };
  const std::array ys{1.0, 4.0, 2.0};
  const auto model = step_model<State, double>(init, step, ys);
  Spawner spawner;
  const Posterior alone = smc(model, {.particles = particles, .seed = 1, .threads = 1});
  expect_same(smc(model, {.particles = particles, .seed = 1, .executor = &spawner}), alone);
  EXPECT_GT(spawner.calls, 0);

  ThreadPool pool(3);
  auto plain = filter<State, double>(init, step, {.particles = particles, .seed = 1});
  auto shared =
      filter<State, double>(init, step, {.particles = particles, .seed = 1, .executor = &pool});
  for (const double y : ys) EXPECT_EQ(shared.push(y).ess, plain.push(y).ess);
  EXPECT_TRUE(std::ranges::equal(shared.states(), plain.states()));
  EXPECT_TRUE(std::ranges::equal(shared.weights(), plain.weights()));
}

TEST(Threads, ChangeNoBitOfAStepModel) {
  check_step_model<std::array<double, 1>>(33'001);
  check_step_model<std::vector<double>>(33'001);
}

TEST(Threads, ChangeNoBitOfTempering) {
  const Compiled model = walk();
  const auto steps =
      step_model<double, double>([](StepContext&) { return 0.0; }, &jump, std::array{1.0});
  for (const Model* each : std::initializer_list<const Model*>{&model, &steps}) {
    const auto sample = [&](std::size_t n) {
      return tempered_smc(
          *each, {.particles = each == &model ? 4000U : 100U, .seed = 1, .steps = 2, .threads = n});
    };
    expect_same(sample(3), sample(1));
  }
  const auto sample = [&](std::size_t n) {
    return parallel_tempering(model, {.draws = 20, .warmup = 20, .seed = 1, .threads = n});
  };
  expect_same(sample(3), sample(1));
}

TEST(Threads, ChangeNoAncestorWhereFewLanesHaveWeight) {
  Spawner spawner;
  Resampler alone, shared(&spawner);
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    Rng rng(Key{seed}), twin = rng;
    std::vector<double> weights(40'000 + seed);
    const auto total = static_cast<double>(seed * seed + 1);
    for (std::uint64_t k = 0; k <= seed * seed; ++k) ++weights[Key{seed}.bits(k) % weights.size()];
    const auto scheme = static_cast<Resampling>(seed % 3 == 0 ? seed / 3 : 0);
    EXPECT_TRUE(std::ranges::equal(alone(scheme, weights, total, 39'999, rng),
                                   shared(scheme, weights, total, 39'999, twin)));
  }
}

TEST(Threads, ChangeNoBitOfChainsOrNodes) {
  const Compiled model = walk();
  const auto check = [](const auto& sample) { expect_same(sample(3), sample(1)); };
  check([&](std::size_t n) {
    return nuts(model, {.draws = 30, .warmup = 30, .seed = 1, .threads = n});
  });
  check([&](std::size_t n) {
    return mh(model, {.draws = 30, .warmup = 30, .seed = 1, .threads = n});
  });
  check([&](std::size_t n) {
    return pgas(model, {.particles = 8, .seed = 1}, {.draws = 20, .warmup = 0, .threads = n});
  });
  check([&](std::size_t n) {
    return pmmh(model, {.parameters = Selector::names({"drift"})}, {.particles = 8, .seed = 1},
                {.draws = 20, .warmup = 20, .threads = n});
  });
  check([&](std::size_t n) {
    return ipmcmc(model, {}, {.particles = 500, .seed = 1},
                  {.draws = 10, .warmup = 0, .chains = 1, .threads = n});
  });
}

}  // namespace
}  // namespace worldfork

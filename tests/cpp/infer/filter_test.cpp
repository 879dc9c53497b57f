#include "worldfork/infer/filter.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <thread>
#include <vector>

#include "allocations.hpp"
#include "trace/checks.hpp"
#include "worldfork/graph/compile.hpp"
#include "worldfork/infer/particle_gibbs.hpp"
#include "worldfork/trace/step_model.hpp"

namespace worldfork {
namespace {

using checks::expect_error;

constexpr auto kStart = [](StepContext&) { return 0.0; };
constexpr auto kWalk = [](StepContext& c, double& x, double y) {
  x = c.sample("x", Normal{x, 1.0});
  c.observe("y", Normal{x, 1.0}, y);
};
/// Of that walk, given the data 1 and 2.
constexpr double kLogEvidence = -3.342596, kFirstMean = 0.8, kLastMean = 1.4;
constexpr std::array kData{1.0, 2.0};

/// A state that owns memory, and counts its copies.
struct Heavy {
  explicit Heavy(std::size_t* counter) : copies(counter) {}
  Heavy(const Heavy& other) : x(other.x), copies(other.copies) { ++*copies; }
  Heavy(Heavy&&) = default;
  Heavy& operator=(const Heavy& other) {
    if (this != &other) x = other.x;
    ++*copies;
    return *this;
  }

  std::vector<double> x{0.0};
  std::size_t* copies;
};
constexpr auto kHeavyWalk = [](StepContext& c, Heavy& state, double y) { kWalk(c, state.x[0], y); };

/// Runs the tasks in turn, the last first: an order that threads rarely give.
class Backwards final : public Executor {
 public:
  std::size_t concurrency() const noexcept override { return 3; }
  void run(std::size_t count, Task<std::size_t> task) noexcept override {
    ++calls;
    while (count > 0) task(--count);
  }
  int calls = 0;
};

TEST(Filter, ANaNThatArithmeticMadeIsNotMissing) {
  const auto logged = [](StepContext& c, double& x, double y) {
    c.observe("y", Normal{x, 1.0}, std::log(y));
  };
  const std::vector<double> ys{1, kNaN, -1};
  const auto model = step_model<double, double>(kStart, logged, ys);
  for (const Selector& keep : {Selector::all(), Selector::none()}) {
    expect_error(Cause::Data, {"('y', 2)", "arithmetic"}, [&] { smc(model, {.keep = keep}); });
  }
  const auto whole = [&](Context& c) { c.observe("y", Normal{0.0, 1.0}, std::sqrt(ys[2])); };
  expect_error(Cause::Data, {"'y'", "arithmetic"}, [&] { smc(whole); });
}

TEST(Filter, GivesTheNumbersOfSmcWhateverTheStateHolds) {
  const std::vector<double> ys{0.3, -2, 4, 1, kNaN, 0, 3};
  for (const double threshold : {0.0, 0.5, 1.0}) {
    std::size_t copies = 0;
    const FilterOptions options{.particles = 64, .seed = 3, .resample_threshold = threshold};
    auto light = filter<double, double>(kStart, kWalk, options);
    auto heavy =
        filter<Heavy, double>([&](StepContext&) { return Heavy(&copies); }, kHeavyWalk, options);
    const Posterior whole = smc(step_model<double, double>(kStart, kWalk, ys),
                                {.particles = 64, .seed = 3, .resample_threshold = threshold});
    double increments = 0;
    for (std::size_t t = 0; t < ys.size(); ++t) {
      const FilterStep step = light.push(ys[t]);
      EXPECT_EQ(heavy.push(ys[t]).ess, step.ess);
      EXPECT_EQ(whole.stats.at("ess_history")[t], step.ess);
      EXPECT_NEAR(heavy.mean([](const Heavy& s) { return s.x[0]; }), light.mean(), 1e-12);
      increments += step.log_evidence_increment;
    }
    EXPECT_NEAR(increments, whole.log_evidence(), 1e-12);
    EXPECT_NEAR(std::reduce(heavy.weights().begin(), heavy.weights().end()), 1, 1e-12);
    EXPECT_EQ(whole.stats.at("missing").item(), 1);
  }
}

TEST(Filter, CopiesOnlyDuplicates) {
  std::size_t copies = 0;
  std::multiset<double> parents;
  auto tracker = filter<Heavy, double>([&](StepContext&) { return Heavy(&copies); },
                                       [&](StepContext& c, Heavy& state, double y) {
                                         parents.insert(state.x[0]);
                                         kHeavyWalk(c, state, y);
                                       },
                                       {.particles = 100, .seed = 1, .resample_threshold = 1});
  const Heavy* const place = tracker.states().data();
  tracker.push(0);
  EXPECT_EQ(copies, 0);
  for (int t = 0; t < 5; ++t) {
    copies = 0;
    parents.clear();
    EXPECT_TRUE(tracker.push(t).resampled);
    EXPECT_EQ(copies, 100 - std::set(parents.begin(), parents.end()).size());
  }
  EXPECT_EQ(tracker.states().data(), place);
}

TEST(Filter, AllocatesNothingInAPush) {
  using State = std::pmr::vector<double>;
  const auto step = [](StepContext& c, State& state, double y) {
    kWalk(c, state[0], y);
    c.require(c.sample("alive", Bernoulli{0.9}) == 1);
    c.sample("cut", Truncated{Normal{state[0], 1.0}, -1.0, 9.0});
    c.observe("blend", Mixture{std::array{0.3, 0.7}, Normal{state[0], 1.0}, Cauchy{0.0, 1.0}}, y);
    c.observe("dial", Censored{Normal{state[0], 3.0}, 0.0, 3.0}, y);
    return c.sample("kind", Categorical{{0.5, 0.5}}) * c.rng().uniform();
  };
  for (const auto scheme : {Resampling::Systematic, Resampling::Stratified, Resampling::Multinomial,
                            Resampling::Residual}) {
    std::vector<std::byte> room(1 << 16);
    std::pmr::monotonic_buffer_resource arena(room.data(), room.size(),
                                              std::pmr::null_memory_resource());
    Backwards executor;
    auto tracker = filter<State, double>([](StepContext&) { return State(4); }, step,
                                         {.particles = 300,
                                          .seed = 1,
                                          .resampling = scheme,
                                          .executor = &executor,
                                          .memory = &arena});
    auto light = filter<double, double>(kStart, kWalk, {.particles = 300, .resampling = scheme});
    const std::size_t before = allocations();
    int resamplings = 0;
    for (int t = 0; t < 40; ++t) {
      const double y = t % 7 == 3 ? kNaN : t % 4;
      resamplings += tracker.push(y).resampled ? 1 : 0;
      light.push(y);
    }
    EXPECT_EQ(allocations(), before);
    EXPECT_GT(resamplings, 10);
    EXPECT_EQ(tracker.states()[7].get_allocator().resource(), &arena);
  }
}

TEST(Filter, ReportsCollapseAndStartsAgain) {
  auto tracker = filter<double, double>(
      [](StepContext& c) { return c.sample("x", Uniform{0.0, 1.0}); },
      [](StepContext& c, double& x, double y) { c.observe("y", Uniform{0.0, x}, y); }, {.seed = 1});
  EXPECT_EQ(tracker.push(0.5).status, FilterStatus::Ok);
  const FilterStep lost = tracker.push(2);
  EXPECT_EQ(lost.status, FilterStatus::Collapsed);
  EXPECT_EQ(lost.log_evidence_increment, -kInfinity);
  EXPECT_EQ(lost.ess, 0);
  EXPECT_NE(tracker.error().find("('y', 1)"), std::string::npos) << tracker.error();
  EXPECT_EQ(tracker.push(0.1).status, FilterStatus::Collapsed);
  tracker.reset();
  EXPECT_EQ(tracker.ess(), 1000);
  EXPECT_EQ(tracker.push(0.5).status, FilterStatus::Ok);
}

TEST(Filter, ErrorsNameTheSite) {
  const auto scaled = [](StepContext& c, double& x, double scale) {
    x = c.sample("x", Normal{x, scale});
  };
  auto throwing = filter<double, double>(kStart, scaled);
  expect_error(Cause::Numerical, {"('x', 0)", "scale"}, [&] { throwing.push(-1); });
  EXPECT_EQ(throwing.push(1).status, FilterStatus::Failed);
  EXPECT_TRUE(throwing.states().empty());

  auto quiet = filter<double, double>(
      kStart, [](StepContext&, double&, double weight) noexcept { return weight; });
  EXPECT_EQ(quiet.push(kNaN).status, FilterStatus::Failed);
  EXPECT_NE(quiet.error().find("NaN"), std::string::npos) << quiet.error();

  expect_error(Cause::Option, {"particles"},
               [&] { filter<double, double>(kStart, scaled, {.particles = 0}); });
  const auto twice = [](StepContext& c, double& x, double y) {
    for (int i = 0; i < 2; ++i) kWalk(c, x, y);
  };
  expect_error(Cause::Model, {"('x', 0)", "already"},
               [&] { smc(step_model<double, double>(kStart, twice, kData)); });
}

TEST(Filter, RefusesLimitsThatItWouldIgnore) {
  expect_error(Cause::Option, {"fibers", "ignored"},
               [] { filter<double, double>(kStart, kWalk, {.limits = {.fibers = 10}}); });
}

TEST(StepModel, SeedsANestedSampler) {
  const auto inner = step_model<double, double>(kStart, kWalk, kData);
  const auto step = [&](StepContext&, double& x, double) {
    x = smc(inner, {.particles = 4}).mean();
  };
  const auto outer = step_model<double, double>(kStart, step, kData);
  const Posterior post = smc(outer, {.particles = 5, .seed = 1});
  EXPECT_EQ(smc(outer, {.particles = 5, .seed = 1}).mean(), post.mean());
  EXPECT_NE(smc(outer, {.particles = 5, .seed = 2}).mean(), post.mean());
  ASSERT_EQ(post.warnings.size(), 1);
  EXPECT_NE(post.warnings[0].find("approximate"), std::string::npos);
}

template <class Sites>
auto descend(Sites& c, int level) -> decltype(c.sample("x", Normal{0.0, 1.0})) {
  volatile char ballast[4096] = {};
  const auto x = c.sample({"x", level}, Normal{0.0, 1.0});
  return level < 0 ? x : descend(c, level + 1) * x + static_cast<double>(ballast[level % 4096]);
}

TEST(Library, AnEndlessModelIsAnErrorOnTheCallersStackToo) {
  const auto deep = [](auto& c) { return descend(c, 0); };
  expect_error(Cause::Recording, {"stack"}, [&] { compile(deep, {.engine = Engine::Graph}); });
  expect_error(Cause::Limit, {"stack"}, [&] { smc(compile(deep)); });
  const SmcOptions few{.particles = 2, .limits = {.sites = 5000}};
  const auto deep_step = [](StepContext& c, double& x, double) { x = descend(c, 0); };
  expect_error(Cause::Limit, {"stack"},
               [&] { smc(step_model<double, double>(kStart, deep_step, kData), few); });
  const auto long_step = [](StepContext& c, double& x, double) {
    for (int i = 0; x < 100; ++i) x = c.sample({"x", i}, Normal{0.0, 1.0});
  };
  expect_error(Cause::Limit, {"`sites`"},
               [&] { smc(step_model<double, double>(kStart, long_step, kData), few); });
}

TEST(Context, AnEndlessLoopIsFoundByOneRun) {
  const auto endless = [](Context& c) {
    for (std::int64_t t = 0; t >= 0; ++t) c.factor({"w", t}, 0.0, {.barrier = true});
  };
  const SmcOptions options{.particles = 2, .limits = {.sites = 220'000}};
  expect_error(Cause::Limit, {"a run has more than 220000"}, [&] { smc(endless, options); });
}

TEST(Context, ANanThatALatentMadeIsNotMissing) {
  for (const double p : {0.02, 0.98}) {
    const auto model = [p](Context& c) {
      c.observe("y", Normal{0.0, 1.0}, c.sample("k", Bernoulli{p}) != 0 ? kNaN : 1.0);
    };
    expect_error(Cause::Data, {"'y'", "some runs"}, [&] { smc(model, {.seed = 1}); });
    const auto step = [p](StepContext& c, double& x, double y) {
      c.observe("y", Normal{x, 1.0}, c.sample("k", Bernoulli{p}) != 0 ? kNaN : y);
    };
    expect_error(Cause::Data, {"('y', 0)", "some runs"},
                 [&] { smc(step_model<double, double>(kStart, step, kData), {.seed = 1}); });
  }
}

TEST(StepModel, IsUnbiasedOnBothEngines) {
  const auto guided = [](StepContext& c, double& x, double y) {
    x = c.sample("x", Normal{x, 1.0}, Normal{y, 1.5});
    c.observe("y", Normal{x, 1.0}, y);
  };
  const auto unnamed = [](StepContext& c, double& x, double y) {
    x += c.rng().normal();
    return Normal{x, 1.0}.log_prob(y);
  };
  const auto check = [](const StepModel& model) {
    checks::expect_exact(model, kLogEvidence, kLastMean);
    checks::expect_exact(*model.worlds(), kLogEvidence, kLastMean, {.particles = 4}, 200);
  };
  check(step_model<double, double>(kStart, guided, kData));
  check(step_model<double, double>(kStart, unnamed, kData));
}

TEST(StepModel, RunsWithoutWeightStayOut) {
  // A third of the runs end in `init` and half of the rest at each step; then their scale is bad.
  const auto init = [](StepContext& c) {
    const bool alive = c.require(c.sample("a", Bernoulli{2.0 / 3}) == 1);
    return c.sample("x", Normal{1.0, alive ? 1.0 : -1.0});
  };
  const auto step = [](StepContext& c, double&, double) {
    c.sample("z", Normal{0.0, c.require(c.sample("b", Bernoulli{0.5}) == 1) ? 1.0 : -1.0});
  };
  checks::expect_exact(step_model<double, double>(init, step, kData), std::log(1.0 / 6), 1,
                       {.particles = 100, .resample_threshold = 0.4}, 100);
}

TEST(StepModel, IsSmoothedAndSampledByParticleGibbs) {
  const auto model = step_model<double, double>(kStart, kWalk, kData);
  // The posterior sd is 0.63. Each result is worth over 600 independent draws.
  constexpr double kFourErrors = 4 * 0.63 / 24;
  const ParticleChains chains{.draws = 3000, .warmup = 10, .chains = 1};
  EXPECT_NEAR(particle_gibbs(model, {.particles = 4, .seed = 1}, chains).mean({"x", 0}), kFirstMean,
              kFourErrors);
  EXPECT_NEAR(pgas(model, {.particles = 3, .seed = 1}, chains).mean({"x", 0}), kFirstMean,
              kFourErrors);
  const auto narrow = step_model<double, double>(kStart, kWalk, std::array{1.0});
  EXPECT_NEAR(smc(narrow, {.particles = 2000, .seed = 1, .smooth = 2000}).mean({"x", 0}), 0.5,
              kFourErrors);
}

TEST(StepModel, GivesTheSameBitsOnAnyThreads) {
  const auto step = [](StepContext& c, std::vector<double>& state, double y) {
    if (c.sample("jump", Bernoulli{0.02}) == 1) state[0] += c.sample("size", Normal{0.0, 3.0});
    c.require(c.rng().uniform() < 0.9);
    kWalk(c, state[0], y);
  };
  const auto model = step_model<std::vector<double>, double>(
      [](StepContext&) { return std::vector<double>(30); }, step, std::array{1.0, 5.0, 2.0, 0.0},
      [](const auto& state) { return state[0]; });
  const Posterior alone = smc(model, {.particles = 3000, .seed = 1, .threads = 1});
  Backwards backwards;
  ThreadPool pool(3);
  for (Executor* executor : std::initializer_list<Executor*>{&backwards, &pool}) {
    const Posterior shared = smc(model, {.particles = 3000, .seed = 1, .executor = executor});
    EXPECT_EQ(shared.log_evidence(), alone.log_evidence());
    EXPECT_EQ(shared.mean(), alone.mean());
    EXPECT_EQ(shared.draws.names(), alone.draws.names());
    EXPECT_TRUE(std::ranges::equal(shared["x"].elements(), alone["x"].elements()));
  }
  EXPECT_GT(backwards.calls, 0);
}

constexpr auto kGenericWalk = [](auto& c) {
  typename std::decay_t<decltype(c)>::Real x = 0.0;
  for (int t = 0; t < 20; ++t) {
    x = c.sample({"x", t}, Normal{x, 1.0});
    c.observe({"y", t}, Normal{x, 1.0}, 0.1 * t);
  }
  return x;
};

TEST(Library, RunsInferencesAtOnce) {
  const Compiled graph = compile(kGenericWalk);
  const auto worlds = worlds_model(kGenericWalk);
  const auto steps = step_model<double, double>(kStart, kWalk, kData);
  const auto evidences = [&](std::uint64_t seed) {
    std::vector<double> all;
    for (const Model* model : std::initializer_list<const Model*>{&graph, worlds.get(), &steps}) {
      for (int i = 0; i < 5; ++i) {
        all.push_back(smc(*model, {.particles = 100, .seed = seed + i}).log_evidence());
      }
    }
    return all;
  };
  std::vector<double> theirs;
  std::thread other([&] { theirs = evidences(10); });
  const std::vector<double> ours = evidences(20);
  other.join();
  EXPECT_EQ(theirs, evidences(10));
  EXPECT_EQ(ours, evidences(20));
}

TEST(Library, ExplainsAndRefusesReplay) {
  const auto owning = [](Context& c) {
    std::vector<double> xs;
    for (int t = 0; t < 3; ++t) {
      xs.push_back(c.sample({"x", t}, Normal{0.0, 1.0}));
      c.observe({"y", t}, Normal{xs.back(), 0.1}, 1.0);
    }
    return xs[0];
  };
  const SmcOptions strict{.particles = 20, .seed = 1, .limits = {.replay = false}};
  expect_error(Cause::Limit, {"replay"}, [&] { smc(owning, strict); });
  EXPECT_NE(explain(owning).find("Forks: by replay"), std::string::npos) << explain(owning);
  if (!stacks_can_be_copied()) return;
  EXPECT_EQ(checks::replayed(smc(kGenericWalk, strict)), 0);
  const auto flat = [](Context& c) { return kGenericWalk(c); };
  EXPECT_NE(explain(flat).find("Forks: by copying"), std::string::npos) << explain(flat);
  const auto twin = step_model<std::vector<double>, double>(
      [](StepContext&) { return std::vector<double>(1); },
      [](StepContext& c, std::vector<double>& x, double y) { kWalk(c, x[0], 9 * y); }, kData);
  EXPECT_EQ(checks::replayed(smc(*twin.worlds(), strict)), 0);
}

}  // namespace
}  // namespace worldfork

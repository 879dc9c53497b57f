#include "worldfork/infer/hamiltonian.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "allocations.hpp"
#include "infer/hamiltonian/chain.hpp"
#include "infer/hamiltonian/spectrum.hpp"
#include "worldfork/dist/dist.hpp"
#include "worldfork/graph/compile.hpp"

namespace worldfork::hamiltonian {
namespace {

using Vector = std::vector<double>;

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}
Vector plus(Vector a, const Vector& b, double factor = 1) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

// Independent normals; the sd of coordinate i is 1 + i.
double spread_normal(std::span<const double> x, std::span<double> gradient) {
  double log_density = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    gradient[i] = -x[i] / static_cast<double>((1 + i) * (1 + i));
    log_density += x[i] * gradient[i] / 2;
  }
  return log_density;
}

// A chain on `spread_normal`, from all ones.
class Driven {
 public:
  Driven(std::size_t size, const HamiltonianSettings& settings, Key key)
      : size_(size),
        request_(size + kPadding, 1),
        gradient_(size + kPadding, kNaN),
        chain(settings, {{request_.data(), size}, evaluate(), {gradient_.data(), size}}, 10, key) {}

  const Transition& step(std::vector<Vector>* requests = nullptr) {
    chain.begin(request_.data());
    do {
      if (requests != nullptr) requests->emplace_back(request_.data(), request_.data() + size_);
    } while (!chain.answer(evaluate(), gradient_.data(), request_.data()));
    return chain.last_transition();
  }

 private:
  double evaluate() { return spread_normal({request_.data(), size_}, gradient_); }

  std::size_t size_;
  Vector request_;
  Vector gradient_;

 public:
  Chain chain;
};

TEST(Hmc, OneLeapfrogStepMatchesArithmeticByHand) {
  Rows memory(13, 1);
  const Metric unit(Vector{1});
  Trajectory t{
      .dimension = 1,
      .stride = memory.stride(),
      .metric = unit.view(),
      .points = {{memory[0], memory[1], memory[2], -0.5}, {memory[3], memory[4], memory[5]}},
      .end_momentum = {memory[6], memory[7]},
      .momentum_sum = memory[8],
      .half_momentum = memory[9],
      .step_size = 0.5,
      .fixed_steps = 1};
  t.points[0].position[0] = 1;
  t.points[0].gradient[0] = -1;
  double* request = memory[10];
  double* gradient = memory[11];
  const TrajectoryKernels& kernels = trajectory_kernels();
  kernels.refresh(t);
  kernels.begin(t, request);
  EXPECT_EQ(request[0], 7. / 8);
  gradient[0] = -request[0];
  Trajectory* const all[] = {&t};
  const double log_density = -request[0] * request[0] / 2;
  kernels.arrive(all, 1, &log_density, gradient);
  EXPECT_TRUE(kernels.advance(t, request));
  EXPECT_EQ(t.momentum_sum[0], -15. / 32);
  EXPECT_EQ(t.initial_energy - t.points[t.draw].energy, 15. / 2048);
}

// The plain twin of the tree: Stan's recursion, on `spread_normal` with a unit metric.
class RecursiveTree {
 public:
  struct Leaf {
    Vector position;
    Vector momentum;
  };
  struct Tree {
    Leaf first;
    Leaf last;
    Vector sum;
  };

  static bool onward(const Tree& a, const Tree& b) {
    const auto away = [](const Vector& sum, const Leaf& one, const Leaf& other) {
      return dot(sum, one.momentum) > 0 && dot(sum, other.momentum) > 0;
    };
    return away(plus(a.sum, b.sum), a.first, b.last) &&
           away(plus(a.sum, b.first.momentum), a.first, b.first) &&
           away(plus(b.sum, a.last.momentum), a.last, b.last);
  }

  static Vector gradient(const Vector& position) {
    Vector result(position.size());
    spread_normal(position, result);
    return result;
  }

  static Leaf leapfrog(const Leaf& from, double step) {
    const Vector half = plus(from.momentum, gradient(from.position), step / 2);
    const Vector position = plus(from.position, half, step);
    return {position, plus(half, gradient(position), step / 2)};
  }

  std::optional<Tree> build(const Leaf& from, double step, int depth) {
    if (depth == 0) {
      const Leaf leaf = leapfrog(from, step);
      ++steps;
      return Tree{leaf, leaf, leaf.momentum};
    }
    const auto a = build(from, step, depth - 1);
    const auto b = a ? build(a->last, step, depth - 1) : std::nullopt;
    if (!b) return {};
    turned = turned || !onward(*a, *b);
    if (turned && !forced) return {};
    return Tree{a->first, b->last, plus(a->sum, b->sum)};
  }

  std::size_t steps = 0;
  bool forced = false;
  bool turned = false;
};

// The first request gives the momentum, up to the sign of time; later ones show each direction.
TEST(Nuts, TreesStopWhereTheRecursionDoes) {
  using Twin = RecursiveTree;
  for (const std::size_t size : {1, 2, 3, 8, 11, 19}) {
    for (const double step : {0.13, 0.42, 0.85, 1.3}) {
      Driven driven(size, {.warmup = 0, .step_size = step, .metric = MetricKind::Unit}, Key{size});
      for (int transition = 0; transition < 100; ++transition) {
        const int least = transition % 7;
        Tuning tuning;
        driven.chain.save(tuning);
        tuning.at(Address().append(Part("min_depth"))) = {static_cast<double>(least)};
        driven.chain.restore(tuning);
        const Vector start(driven.chain.position().begin(), driven.chain.position().end());
        std::vector<Vector> requests;
        const Transition& result = driven.step(&requests);

        const Vector half = plus(Vector(size), plus(requests[0], start, -1), 1 / step);
        const Twin::Leaf origin{start, plus(half, Twin::gradient(start), -step / 2)};
        Twin::Tree tree{origin, origin, origin.momentum};
        Twin twin;
        int depth = 0;
        for (double signed_step = step; depth < 10;) {
          ASSERT_LT(twin.steps, requests.size());
          const Vector miss =
              plus(Twin::leapfrog(tree.last, signed_step).position, requests[twin.steps], -1);
          if (dot(miss, miss) > 1e-16) {
            signed_step = -signed_step;
            std::swap(tree.first, tree.last);
          }
          twin.forced = depth < least;
          const auto subtree = twin.build(tree.last, signed_step, depth);
          if (!subtree) break;
          ++depth;
          twin.turned = twin.turned || !Twin::onward(tree, *subtree);
          if (twin.turned && depth >= least) break;
          tree = {tree.first, subtree->last, plus(tree.sum, subtree->sum)};
        }
        ASSERT_EQ(result.steps, twin.steps) << size << " dimensions, step " << step;
        ASSERT_EQ(result.depth, depth);
      }
    }
  }
}

TEST(Nuts, AllocatesNothingAfterWarmup) {
  for (const MetricKind metric : {MetricKind::Diagonal, MetricKind::Dense}) {
    const std::size_t at_first = allocations();
    Driven driven(5, {.warmup = 100, .metric = metric}, Key{1});
    for (int i = 0; i < 100; ++i) driven.step();
    const std::size_t after_warmup = allocations();
    for (int i = 0; i < 100; ++i) driven.step();
    EXPECT_EQ(allocations(), after_warmup);
    EXPECT_GT(after_warmup, at_first);
  }
}

TEST(Schedule, StansWindowsDoubleBetweenTheBuffers) {
  using Windows = std::vector<Window>;
  EXPECT_EQ(metric_windows(Schedule::Stan, 1000),
            (Windows{{75, 100}, {100, 150}, {150, 250}, {250, 450}, {450, 950}}));
  EXPECT_EQ(metric_windows(Schedule::Stan, 100), (Windows{{15, 90}}));
  EXPECT_EQ(metric_windows(Schedule::Stan, 19), Windows{});
}

TEST(Schedule, EveryWindowBeginsAtACutAndLeavesTimeForTheStepSize) {
  for (const Schedule schedule : {Schedule::Stan, Schedule::Overlapping}) {
    for (std::size_t warmup = kShortestMetricWarmup; warmup < 1200; ++warmup) {
      const std::vector<Window> windows = metric_windows(schedule, warmup);
      std::vector<std::size_t> cuts{windows.at(0).begin};
      std::size_t begin = 0;
      for (const Window& window : windows) {
        ASSERT_EQ(std::ranges::count(cuts, window.begin), 1) << warmup;
        ASSERT_GE(window.begin, std::exchange(begin, window.begin)) << warmup;
        ASSERT_GE(window.end, cuts.back() + 3) << warmup;
        cuts.push_back(window.end);
      }
      ASSERT_LT(cuts.back(), warmup);
    }
  }
}

TEST(Spectrum, IsExactForAGaussianFromPointsThatAreNotItsDraws) {
  constexpr std::size_t kSize = 4;
  Sample sample{{30, kSize}, {30, kSize}};
  Rng rng(Key{1});
  for (std::size_t k = 0; k < 30; ++k) {
    double* x = sample.positions[k];
    for (std::size_t i = 0; i < kSize; ++i) x[i] = 5 + rng.uniform() + (i > 0 ? x[i - 1] : 0);
    spread_normal({x, kSize}, {sample.gradients[k], kSize});
  }
  const Spectrum spectrum = fisher_spectrum(sample, kSize).value();
  for (std::size_t i = 0; i < kSize; ++i) {
    EXPECT_NEAR(spectrum.variances[i], static_cast<double>((1 + i) * (1 + i)), 1e-5);
    EXPECT_NEAR(std::abs(spectrum.directions[i][i]), 1, 1e-8);
  }
}

TEST(Nuts, TakesACompiledGenericModel) {
  const auto model = [](auto& c) {
    const auto mu = c.sample("mu", Normal{0.0, 1.0});
    for (int i = 0; i < 2; ++i) c.observe({"y", i}, Normal{mu, 1.0}, 1.0 + 2 * i);
  };
  const Posterior posterior = nuts(compile(model), {.seed = 1});
  const double effective_draws = 0.25 * static_cast<double>(posterior.size());
  EXPECT_NEAR(posterior.mean("mu"), 4. / 3, 4 * std::sqrt(1 / (3 * effective_draws)));
}

TEST(Nuts, TakesADensityCallbackWithBounds) {
  const Block gamma{.size = 1,
                    .value_and_gradient =
                        [](Block::Vector x, std::span<double> gradient) {
                          gradient[0] = 2 / x[0] - 1;
                          return 2 * std::log(x[0]) - x[0];
                        },
                    .low = 0};
  const Posterior posterior = nuts(gamma, {.draws = 5000, .seed = 1});
  const double effective_draws = 0.25 * static_cast<double>(posterior.size());
  EXPECT_NEAR(posterior.mean("theta"), 3, 4 * std::sqrt(3 / effective_draws));
}

TEST(Nuts, AnExceptionOnAnyThreadEndsTheRunOrKeepsTheDraws) {
  std::atomic<int> calls = 0;
  const Block block{.size = 2,
                    .value_and_gradient = [&](Block::Vector x, std::span<double> gradient) {
                      if (++calls == 200'000) throw std::domain_error("enough");
                      return spread_normal(x, gradient);
                    }};
  HamiltonianOptions options{.draws = 1'000'000'000, .warmup = 50, .seed = 1, .threads = 2};
  EXPECT_THROW(nuts(block, options), std::domain_error);

  calls = 0;
  options.is_interruption = [](const std::exception_ptr&) { return true; };
  const Posterior posterior = nuts(block, options);
  EXPECT_GT(posterior.size(), 0);
  EXPECT_EQ(posterior.size() % posterior.chains, 0);
  EXPECT_NE(posterior.warnings.at(0).find("interrupted"), std::string::npos);
}

}  // namespace
}  // namespace worldfork::hamiltonian

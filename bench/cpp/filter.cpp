// C++ models as functions, compiled and under wf::filter, against peers/pf_scalar.cpp.
//
//   bench_filter [workload steps particles]...     workload: rw, sv or branch
//
// Prints a JSON line for each case. The contenders take turns, and each one's best run counts.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <functional>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "../peers/pf_scalar.cpp"  // NOLINT(bugprone-suspicious-include)
#include "worldfork/dist/dist.hpp"
#include "worldfork/graph/compile.hpp"
#include "worldfork/infer/filter.hpp"
#include "worldfork/infer/smc.hpp"

namespace wf = worldfork;

namespace {

using Data = std::vector<double>;
using Peer = double (*)(const double* ys, int steps, int particles, int seed);

constexpr double kMu = -1, kRho = 0.95, kSigma = 0.25;

Data observations(const std::string& workload, int steps) {
  wf::Rng rng(wf::Key::from_seed(1));
  Data ys;
  for (double x = 0; std::ssize(ys) < steps;) {
    if (workload == "sv") {
      x = kMu + kRho * (x - kMu) + kSigma * rng.normal();
      ys.push_back(std::exp(x / 2) * rng.normal());
      continue;
    }
    if (workload == "rw") {
      x += rng.normal();
    } else {
      x = rng.uniform() < 0.1 ? 0.5 * x + 2 * rng.normal() : 0.95 * x + 0.5 * rng.normal();
    }
    ys.push_back(x + rng.normal());
  }
  return ys;
}

// Each workload is one step at time `t`, for any context. In a function, `index` is `t` again, and
// the step is inlined, as if it were written in the loop.
constexpr auto kWalk = [](auto& c, auto& x, double y, std::int64_t /*t*/, auto... index)
                           __attribute__((always_inline)) {
                             x = c.sample({"x", index...}, wf::Normal{x, 1.0});
                             c.observe({"y", index...}, wf::Normal{x, 1.0}, y);
                           };
constexpr auto kVolatility = [](auto& c, auto& x, double y, std::int64_t t,
                                auto... index) __attribute__((always_inline)) {
  using std::exp;
  x = t == 0 ? c.sample({"x", index...}, wf::Normal{kMu, kSigma / std::sqrt(1 - kRho * kRho)})
             : c.sample({"x", index...}, wf::Normal{kMu + kRho * (x - kMu), kSigma});
  c.observe({"y", index...}, wf::Normal{0.0, exp(x / 2)}, y);
};
constexpr auto kSwitching = [](auto& c, auto& x, double y, std::int64_t t,
                               auto... index) __attribute__((always_inline)) {
  if (t == 0) {
    x = c.sample({"x", index...}, wf::Normal{0.0, 1.0});
  } else if (c.sample({"jump", index...}, wf::Bernoulli{0.1}) == 1) {
    x = c.sample({"x", index...}, wf::Normal{0.5 * x, 2.0});
  } else {
    x = c.sample({"x", index...}, wf::Normal{0.95 * x, 0.5});
  }
  c.observe({"y", index...}, wf::Normal{x, 1.0}, y);
};

template <class Step>
auto function_of(Step step, const Data& ys) {
  return [step, &ys](auto& c) {
    typename std::decay_t<decltype(c)>::Real x = 0.0;
    for (std::int64_t t = 0; t < std::ssize(ys); ++t) {
      step(c, x, ys[t], t, t);
    }
    return x;
  };
}

template <class Step>
auto filter_of(Step step, std::size_t particles, int seed) {
  return wf::filter<double, double>(
      [](wf::StepContext&) { return 0.0; },
      [step](wf::StepContext& c, double& x, double y) { step(c, x, y, c.step()); },
      {.particles = particles, .seed = seed});
}

/// The sorted times of 5,000 pushes or more, in microseconds.
template <class Step>
Data push_times(Step step, const Data& ys, std::size_t particles) {
  Data times;
  for (int seed = 0; times.size() < 5000; ++seed) {
    auto filter = filter_of(step, particles, seed);
    for (const double y : ys) {
      const auto start = std::chrono::steady_clock::now();
      filter.push(y);
      const auto end = std::chrono::steady_clock::now();
      times.push_back(std::chrono::duration<double, std::micro>(end - start).count());
    }
  }
  std::ranges::sort(times);
  return times;
}

struct Contender {
  std::string name;
  std::function<double(int seed)> log_evidence;
  double best_seconds = wf::kInfinity;
  double total_log_evidence = 0;
};

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

template <class Step>
void compare(const std::string& workload, Step step, Peer peer, int steps, int particles) {
  const Data ys = observations(workload, steps);
  const auto size = static_cast<std::size_t>(particles);
  const auto function = function_of(step, ys);
  const auto worlds = wf::worlds_model(function);
  const wf::Compiled compiled = wf::compile(function);
  const auto run = [size](const wf::Model& model, const wf::Selector& keep, int seed) {
    return wf::smc(model, {.particles = size, .seed = seed, .keep = keep, .threads = 1})
        .log_evidence();
  };
  const auto filtered = [&](int seed) {
    auto filter = filter_of(step, size, seed);
    for (const double y : ys) filter.push(y);
    return filter.log_evidence();
  };
  const wf::Selector none;
  Contender all[] = {
      {"scalar", [&](int seed) { return peer(ys.data(), steps, particles, seed); }},
      {"function", [&](int seed) { return run(*worlds, none, seed); }},
      {"function_paths", [&](int seed) { return run(*worlds, wf::Selector::all(), seed); }},
      {"filter", filtered},
      {"compiled", [&](int seed) { return run(compiled, none, seed); }},
      {"compiled_anew", [&](int seed) { return run(wf::compile(function), none, seed); }}};

  int runs = 0;
  for (const double end = cpu_seconds() + 0.5; runs < 2 || cpu_seconds() < end; ++runs) {
    for (Contender& each : all) {
      const double start = cpu_seconds();
      each.total_log_evidence += each.log_evidence(runs);
      each.best_seconds = std::min(each.best_seconds, cpu_seconds() - start);
    }
  }
  std::cout << R"({"workload": ")" << workload << R"(", "steps": )" << steps << R"(, "particles": )"
            << particles << R"(, "compiled_engine": ")" << compiled.engine() << '"';
  for (const Contender& each : all) {
    std::cout << R"(, ")" << each.name << R"(": {"particle_steps_per_s": )"
              << 1.0 * steps * particles / each.best_seconds << R"(, "ratio": )"
              << all[0].best_seconds / each.best_seconds << R"(, "log_evidence": )"
              << each.total_log_evidence / runs << "}";
  }
  if (particles <= 10'000) {
    const Data times = push_times(step, ys, size);
    std::cout << R"(, "push_us": {"p50": )" << times[times.size() / 2] << R"(, "p99.9": )"
              << times[times.size() * 999 / 1000] << "}";
  }
  std::cout << "}\n" << std::flush;
}

void compare(const std::string& workload, int steps, int particles) {
  if (workload == "rw") return compare(workload, kWalk, &rw, steps, particles);
  if (workload == "sv") return compare(workload, kVolatility, &sv, steps, particles);
  if (workload == "branch") return compare(workload, kSwitching, &branch, steps, particles);
  throw std::invalid_argument("the workloads are rw, sv and branch, not " + workload);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count % 3 != 1) throw std::invalid_argument("give a workload, steps and particles");
  for (int i = 1; i < count; i += 3) {
    compare(arguments[i], std::stoi(arguments[i + 1]), std::stoi(arguments[i + 2]));
  }
  if (count > 1) return 0;
  for (const int particles : {100, 1000, 10'000}) compare("rw", 300, particles);
  compare("rw", 30'000, 1000);
  compare("sv", 300, 1000);
  compare("branch", 300, 1000);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}

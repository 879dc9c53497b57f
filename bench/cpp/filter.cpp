// Plain C++ models under wf::smc, against the hand-written filter of peers/pf_scalar.cpp.
//
//   bench_filter [workload steps particles]...     workload: rw, sv or branch
//
// Prints a JSON line for each case. The contenders take turns, and each one's best run counts.
#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "../peers/pf_scalar.cpp"  // NOLINT(bugprone-suspicious-include)
#include "worldfork/dist/dist.hpp"
#include "worldfork/infer/smc.hpp"
#include "worldfork/trace/callable.hpp"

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

std::pair<std::shared_ptr<const wf::Model>, Peer> contenders(const std::string& workload,
                                                             const Data& ys) {
  const int steps = static_cast<int>(ys.size());
  const auto walk = [&ys, steps](wf::Context& c) {
    double x = 0;
    for (int t = 0; t < steps; ++t) {
      x = c.sample({"x", t}, wf::Normal{x, 1.0});
      c.observe({"y", t}, wf::Normal{x, 1.0}, ys[t]);
    }
    return x;
  };
  const auto volatility = [&ys, steps](wf::Context& c) {
    double x = kMu;
    for (int t = 0; t < steps; ++t) {
      const double scale = t == 0 ? kSigma / std::sqrt(1 - kRho * kRho) : kSigma;
      x = c.sample({"x", t}, wf::Normal{kMu + kRho * (x - kMu), scale});
      c.observe({"y", t}, wf::Normal{0.0, std::exp(x / 2)}, ys[t]);
    }
    return x;
  };
  const auto switching = [&ys, steps](wf::Context& c) {
    double x = 0;
    for (int t = 0; t < steps; ++t) {
      if (t == 0) {
        x = c.sample({"x", t}, wf::Normal{0.0, 1.0});
      } else if (c.sample({"jump", t}, wf::Bernoulli{0.1}) == 1) {
        x = c.sample({"x", t}, wf::Normal{0.5 * x, 2.0});
      } else {
        x = c.sample({"x", t}, wf::Normal{0.95 * x, 0.5});
      }
      c.observe({"y", t}, wf::Normal{x, 1.0}, ys[t]);
    }
    return x;
  };
  if (workload == "rw") return {wf::worlds_model(walk), &rw};
  if (workload == "sv") return {wf::worlds_model(volatility), &sv};
  if (workload == "branch") return {wf::worlds_model(switching), &branch};
  throw std::invalid_argument("the workloads are rw, sv and branch, not " + workload);
}

struct Contender {
  std::string name;
  std::function<double(int seed)> log_evidence;
  double best_seconds = wf::kInfinity;
  double total_log_evidence = 0;
};

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void compare(const std::string& workload, int steps, int particles) {
  const Data ys = observations(workload, steps);
  const auto pair = contenders(workload, ys);
  const auto keeping = [&](const wf::Selector& keep) {
    return [&, keep](int seed) {
      const auto size = static_cast<std::size_t>(particles);
      return wf::smc(*pair.first, {.particles = size, .seed = seed, .keep = keep}).log_evidence();
    };
  };
  Contender all[] = {
      {"scalar", [&](int seed) { return pair.second(ys.data(), steps, particles, seed); }},
      {"worldfork", keeping(wf::Selector::none())},
      {"worldfork_paths", keeping(wf::Selector::all())}};

  int runs = 0;
  for (const double end = cpu_seconds() + 0.5; runs < 2 || cpu_seconds() < end; ++runs) {
    for (Contender& each : all) {
      const double start = cpu_seconds();
      each.total_log_evidence += each.log_evidence(runs);
      each.best_seconds = std::min(each.best_seconds, cpu_seconds() - start);
    }
  }
  std::cout << R"({"workload": ")" << workload << R"(", "steps": )" << steps << R"(, "particles": )"
            << particles << R"(, "ratio": )" << all[0].best_seconds / all[1].best_seconds;
  for (const Contender& each : all) {
    std::cout << R"(, ")" << each.name << R"(": {"particle_steps_per_s": )"
              << 1.0 * steps * particles / each.best_seconds << R"(, "log_evidence": )"
              << each.total_log_evidence / runs << "}";
  }
  std::cout << "}\n" << std::flush;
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

// A tracker whose every particle keeps a map of 1 MB, and changes a few cells of it at each step:
// on copy-on-write pages in a world slot, against plain copies.
//
//   bench_tracking [particles [steps]]
//
// Prints a JSON line for each way. Each runs in a process of its own, for its peak memory.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include "worldfork/dist/dist.hpp"
#include "worldfork/infer/filter.hpp"
#include "worldfork/infer/smc.hpp"
#include "worldfork/world/paged_array.hpp"

namespace wf = worldfork;

namespace {

constexpr std::size_t kCells = (std::size_t{1} << 20) / sizeof(double);
constexpr std::size_t kFootprint = 8;
constexpr double kSpeed = 16;

using Paged = wf::PagedArray<double>;

struct Plain {
  explicit Plain(std::size_t size) : cells(size) {}
  double operator[](std::size_t index) const { return cells[index]; }
  void set(std::size_t index, double value) { cells[index] = value; }

  std::vector<double> cells;
};

/// A map whose every cell has been written, so that no two of its pages are one.
template <class Map>
Map surveyed() {
  Map map(kCells);
  for (std::size_t i = 0; i < kCells; ++i) map.set(i, 1);
  return map;
}

/// Counts a visit in the cells around `position`.
void mark(auto& map, double position) {
  const auto first = static_cast<std::size_t>(std::abs(position));
  for (std::size_t i = first; i < first + kFootprint; ++i) map.set(i % kCells, map[i % kCells] + 1);
}

template <class Map>
double in_a_slot(const std::vector<double>& ys, std::size_t particles) {
  const Map start = surveyed<Map>();
  const auto model = [&](wf::Context& c) {
    const auto map = c.slot(start);
    double position = 0;
    for (std::size_t t = 0; t < ys.size(); ++t) {
      position = c.sample({"position", t}, wf::Normal{position + kSpeed, 1.0});
      map.update([&](Map& cells) { mark(cells, position); });
      c.observe({"y", t}, wf::Normal{position, 1.0}, ys[t]);
    }
  };
  return wf::smc(model, {.particles = particles, .seed = 1, .keep = {}, .threads = 1})
      .log_evidence();
}

template <class Map>
double in_a_filter(const std::vector<double>& ys, std::size_t particles) {
  struct State {
    double position;
    Map map;
  };
  const Map start = surveyed<Map>();
  auto filter = wf::filter<State, double>(
      [&](wf::StepContext&) { return State{0, start}; },
      [](wf::StepContext& c, State& state, double y) {
        state.position = c.sample("position", wf::Normal{state.position + kSpeed, 1.0});
        mark(state.map, state.position);
        c.observe("y", wf::Normal{state.position, 1.0}, y);
      },
      {.particles = particles, .seed = 1});
  for (const double y : ys) filter.push(y);
  return filter.log_evidence();
}

bool measure(const char* way, double (*track)(const std::vector<double>&, std::size_t),
             const std::vector<double>& ys, std::size_t particles) {
  if (const pid_t child = fork(); child != 0) {
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0;
  }
  const auto start = std::chrono::steady_clock::now();
  const double log_evidence = track(ys, particles);
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << R"({"way": ")" << way << R"(", "seconds": )" << spent.count() << R"(, "peak_mb": )"
            << usage.ru_maxrss / 1024 << R"(, "log_evidence": )" << log_evidence << "}\n"
            << std::flush;
  _exit(0);
}

}  // namespace

int main(int count, char** arguments) try {
  const std::size_t particles = count > 1 ? std::stoul(arguments[1]) : 200;
  std::vector<double> ys(count > 2 ? std::stoul(arguments[2]) : 200);
  wf::Rng rng(wf::Key::from_seed(1));
  for (double position = 0; double& y : ys) y = (position += kSpeed + rng.normal()) + rng.normal();
  const bool ran = measure("slot of pages", in_a_slot<Paged>, ys, particles) &&
                   measure("filter of pages", in_a_filter<Paged>, ys, particles) &&
                   measure("slot of a vector", in_a_slot<Plain>, ys, particles) &&
                   measure("filter of vectors", in_a_filter<Plain>, ys, particles);
  return ran ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}

// Three kinds of C++ model, for Python.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <random>
#include <vector>
#include <worldfork/nanobind.hpp>

namespace wf = worldfork;
using namespace nanobind::literals;

namespace {

/// A step model: a level that drifts, seen through noise.
struct Level {
  double drift;
  double x;
};

auto level(const std::vector<double>& ys) {
  const auto init = [](wf::StepContext& c) {
    return Level{.drift = c.sample("drift", wf::Normal{0.0, 1.0}), .x = 0};
  };
  const auto step = [](wf::StepContext& c, Level& state, double y) {
    state.x = c.sample("x", wf::Normal{state.x + state.drift, 1.0});
    c.observe("y", wf::Normal{state.x, 1.0}, y);
  };
  return wf::step_model<Level, double>(init, step, ys, &Level::x);
}

/// A function model around a simulator with randomness of its own: the line at a counter that
/// serves three people a minute.
auto queue(const std::vector<double>& lengths, double noise) {
  return [lengths, noise](wf::Context& c) {
    const double rate = c.sample("rate", wf::Uniform{0.5, 8.0});
    auto rng = c.rng();
    int waiting = 0;
    for (std::size_t t = 0; t < lengths.size(); ++t) {
      waiting = std::max(0, waiting + std::poisson_distribution<int>(rate)(rng) - 3);
      c.observe({"length", t}, wf::Normal{waiting, noise}, lengths[t]);
    }
    return waiting;
  };
}

/// A generic model, which is recorded, and so has gradients.
auto mean(const std::vector<double>& ys) {
  return [ys](auto& c) {
    auto mu = c.sample("mu", wf::Normal{0.0, 1.0});
    c.observe("y", wf::Normal{mu, 1.0}, ys);
    return mu;
  };
}

}  // namespace

NB_MODULE(models, m) {
  wf::def_model(m, "level", level, "ys"_a);
  wf::def_model(m, "queue", queue, "lengths"_a, "noise"_a = 1.0);
  wf::def_model(m, "mean", mean, "ys"_a);
}

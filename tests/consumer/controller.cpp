// A filter in code that is built without exceptions.
#include <cmath>
#include <iostream>
#include <vector>
#include <worldfork/worldfork.hpp>

namespace wf = worldfork;

namespace {

struct Reading {
  double value;
  double noise;
};

bool holds(bool condition, const char* claim) {
  if (!condition) std::cerr << "false: " << claim << '\n';
  return condition;
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): there are none in this program
  const auto init = [](wf::StepContext&) { return std::vector<double>(1); };
  const auto step = [](wf::StepContext& c, std::vector<double>& x, const Reading& reading) {
    x[0] = c.sample("x", wf::Normal{x[0], 1.0});
    if (!c.require(reading.value < 100)) return;
    c.observe("y", wf::Normal{x[0], reading.noise}, reading.value);
  };
  wf::ThreadPool pool(2);
  auto filter = wf::filter<std::vector<double>, Reading>(
      init, step, {.particles = 100'000, .seed = 1, .executor = &pool});
  filter.push({1, 1});
  filter.push({2, 1});
  constexpr double kFiveStandardErrors = 0.02;
  const double mean = filter.mean([](const auto& x) { return x[0]; });
  bool right = holds(std::abs(filter.log_evidence() + 3.342596) < kFiveStandardErrors, "evidence");
  right &= holds(std::abs(mean - 1.4) < kFiveStandardErrors, "mean");
  right &= holds(filter.push({200, 1}).status == wf::FilterStatus::Collapsed, "collapse");
  filter.reset();
  right &= holds(filter.push({0, -1}).status == wf::FilterStatus::Failed, "a negative scale");
  right &= holds(filter.error().find("('y', 0)") != std::string::npos, "the site is named");
  const auto empty = wf::filter<std::vector<double>, Reading>(init, step, {.particles = 0});
  right &= holds(empty.status() == wf::FilterStatus::Failed, "no particles");
  return right ? 0 : 1;
}

// Filters two steps of a random walk, whose evidence is known.
#include <cmath>
#include <iostream>
#include <worldfork/worldfork.hpp>

namespace wf = worldfork;

int main() try {
  const auto model = [](wf::Context& c) {
    double x = 0;
    for (int t = 0; t < 2; ++t) {
      x = c.sample({"x", t}, wf::Normal{x, 1.0});
      c.observe({"y", t}, wf::Normal{x, 1.0}, t + 1.0);
    }
    return x;
  };
  const auto post = wf::smc(model, {.particles = 100'000, .seed = 1});
  std::cout << "log evidence " << post.log_evidence() << ", mean " << post.mean() << '\n';
  constexpr double kFiveStandardErrors = 0.02;
  const bool right = std::abs(post.log_evidence() + 3.342596) < kFiveStandardErrors &&
                     std::abs(post.mean() - 1.4) < kFiveStandardErrors;
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

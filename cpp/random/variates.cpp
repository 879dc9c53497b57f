// The ziggurat and the gamma test of Marsaglia and Tsang (2000a, 2000b), and the tail method of
// Marsaglia (1964). With 1,024 layers, one word in 230 needs more than a product and a comparison.
#include "random/variates.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "worldfork/random/rng.hpp"

namespace worldfork {
namespace {

/// Where the tail must start for the top layer to have the same area as the others.
constexpr double kTailStart = 4.038849846109504;

double bell(double x) { return std::exp(-0.5 * x * x); }

struct Ziggurat {
  Ziggurat() {
    const double tail =
        std::sqrt(std::numbers::pi / 2) * std::erfc(kTailStart / std::numbers::sqrt2);
    const double area = kTailStart * bell(kTailStart) + tail;
    edges[0] = area / bell(kTailStart);
    edges[1] = kTailStart;
    floors[1] = bell(kTailStart);
    for (std::size_t layer = 2; layer < kZigguratLayers; ++layer) {
      floors[layer] = floors[layer - 1] + area / edges[layer - 1];
      edges[layer] = std::sqrt(-2 * std::log(floors[layer]));
    }
    floors.back() = 1;
  }

  std::array<double, kZigguratLayers + 1> edges{}, floors{};
};

const Ziggurat& ziggurat() {
  static const Ziggurat kZiggurat;
  return kZiggurat;
}

double normal_tail(Rng& rng) {
  while (true) {
    const double excess = -std::log(rng.uniform()) / kTailStart;
    if (rng.uniform() < bell(excess)) return kTailStart + excess;
  }
}

}  // namespace

const double* ziggurat_edges() { return ziggurat().edges.data(); }

double ziggurat_normal(std::uint64_t bits) {
  const auto& [edges, floors] = ziggurat();
  for (Rng rng(Key{bits});; bits = rng()) {
    const std::size_t layer = bits % kZigguratLayers;
    const double x = (static_cast<double>(bits >> 12) * 0x1p-51 - 1) * edges[layer];
    if (std::abs(x) < edges[layer + 1]) return x;
    if (layer == 0) return std::copysign(normal_tail(rng), x);
    if (floors[layer] + rng.uniform() * (floors[layer + 1] - floors[layer]) < bell(x)) return x;
  }
}

bool gamma_accepts(double d, double w, double x, double u) {
  // w (3 + w (3 + w)) is (1 + w)^3 - 1 without the cancellation that a huge d would magnify.
  return w > -1 && std::log(u) < x * x / 2 + d * (3 * std::log1p(w) - w * (3 + w * (3 + w)));
}

}  // namespace worldfork

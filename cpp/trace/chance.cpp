#include "worldfork/trace/chance.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {

std::size_t Chance::index(std::size_t count) {
  if (scripted()) return pick(std::vector<double>(count, 1));
  return std::min(count - 1, static_cast<std::size_t>(rng_.uniform() * static_cast<double>(count)));
}

std::size_t Chance::pick(std::span<const double> weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (scripted()) {
    std::vector<double> probabilities(weights.begin(), weights.end());
    for (double& probability : probabilities) probability /= total;
    return (*script_)(probabilities);
  }
  // The sums repeat those in the total, so the point lies below the last positive weight's.
  double point = rng_.uniform() * total;
  if (point >= total) point = std::nextafter(total, 0);
  std::size_t chosen = 0;
  double sum = 0;
  for (const double weight : weights) {
    sum += weight;
    chosen += sum <= point ? 1 : 0;
  }
  return chosen;
}

bool Chance::scripted_coin(double probability) {
  return (*script_)(std::array{1 - probability, probability}) == 1;
}

Array Chance::draw(const Law& law, const Shape& batch) {
  if (!scripted()) return law.draw(Noise(rng_, batch)).as(law.dtype()).array();
  const Support support = law.support();
  const bool whole = support.kind == Support::Kind::Integer;
  const Array low = broadcast_to(support.low, batch).array();
  if (support.kind == Support::Kind::Point) return low.as(law.dtype());
  const Array high = broadcast_to(support.high, batch).array();
  Array value = Array::uninitialised(batch, law.dtype());
  for (std::size_t event = 0; event < batch.size(); ++event) {
    if (!whole || !std::isfinite(high[event] - low[event])) {
      fail(Cause::Unsupported, "a script cannot draw from ", law, ", whose support is not finite");
    }
    std::vector<double> weights(static_cast<std::size_t>(high[event] - low[event]) + 1);
    for (std::size_t k = 0; k < weights.size(); ++k) {
      const Expr all = Array::full(batch, low[event] + static_cast<double>(k), law.dtype());
      weights[k] = std::exp(law.log_prob(all).array()[event]);
    }
    value.fill_span()[event] = low[event] + static_cast<double>(pick(weights));
  }
  return value;
}

}  // namespace worldfork

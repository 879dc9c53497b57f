#include "graph/trial_values.hpp"

#include <algorithm>

#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

constexpr double kWidening = 3;
/// Whole numbers are uniform over their support if it has no more values than this.
constexpr double kFewValues = 1000;

std::optional<Array> drawn(const Site& site, Rng& rng) {
  if (!site.law.is_proper() || parameters_valid(site).item() == 0) return {};
  try {
    return site.law.draw(Noise(rng, site.batch_shape())).array();
  } catch (const Error& error) {
    if (error.cause() != Cause::Unsupported) throw;
    return {};
  }
}

double near_bounds(double low, double high, double uniform) {
  if (high - low < 4) return low + (high - low) * uniform;
  return std::clamp(-2.0, low, high - 4) + 4 * uniform;
}

/// Moves `x` away from `other`, a second draw, as far as the bounds allow.
double widened(double x, double other, double low, double high, Rng& rng) {
  const double moved = x + kWidening * (x - other);
  if (moved > low && moved < high) return moved;
  return std::isfinite(high - low) ? low + (high - low) * rng.uniform() : x;
}

double whole(double x, double other, double low, double high, Rng& rng) {
  if (high - low < kFewValues) return low + floor((high - low + 1) * rng.uniform());
  return minimum(maximum(rint(x + kWidening * (x - other + rng.normal())), low), high);
}

}  // namespace

Array trial_value(const Site& site, Spread spread, Rng& rng) {
  const Support support = site.law.support();
  const bool integer = support.kind == Support::Kind::Integer;
  const bool elementwise = integer || support.kind == Support::Kind::Real;
  std::optional<Array> first;
  if (spread != Spread::Tame || !elementwise) first = drawn(site, rng);
  const auto finite = [](double x) { return std::isfinite(x); };
  if (first && !std::ranges::all_of(first->elements(), finite)) first.reset();
  if (first && (spread == Spread::Plain || !elementwise)) return *first;

  const std::optional<Array> second = first ? drawn(site, rng) : std::nullopt;
  const Expr zeros = Array::full(site.shape, 0);
  const Array lows = (elementwise ? zeros + support.low : zeros).array();
  const Array highs = (elementwise ? zeros + support.high : zeros + 1).array();
  Array value = Array::uninitialised(site.shape, site.law.dtype());
  for (std::size_t i = 0; i < value.size(); ++i) {
    const double low = lows[i];
    const double high = highs[i];
    double x = near_bounds(low, high, rng.uniform());
    if (integer) {
      x = whole(first ? (*first)[i] : x, second ? (*second)[i] : x, low, high, rng);
    } else if (second) {
      x = widened((*first)[i], (*second)[i], low, high, rng);
    }
    value.fill_span()[i] = finite(x) ? x : 0;
  }
  return value;
}

}  // namespace worldfork

#pragma once

#include <cmath>
#include <cstddef>
#include <functional>
#include <span>

#include "worldfork/dist/law.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork {

/// Answers a finite random decision, given each outcome's probability. A caller that tries every
/// answer in turn sums over all that a move can do.
using Script = std::function<std::size_t(std::span<const double> probabilities)>;

/// The source of every random decision in a move: a key's stream, or a script. The same key gives
/// the same move.
class Chance {
 public:
  explicit Chance(Key key, const Script* script = nullptr) : rng_(key), script_(script) {}

  bool scripted() const { return script_ != nullptr; }
  /// For continuous noise, which a script cannot give.
  Rng& rng() { return rng_; }
  /// A key that nothing else uses.
  Key key() { return {rng_()}; }

  /// Uniform below `count`.
  std::size_t index(std::size_t count);
  /// In proportion to `weights`, of which some must be positive.
  std::size_t pick(std::span<const double> weights);
  /// The Metropolis-Hastings test: true with probability min(1, exp(`log_ratio`)); NaN is false.
  bool accepts(double log_ratio) {
    if (log_ratio >= 0) return true;
    if (!(log_ratio > -kInfinity)) return false;
    return scripted() ? scripted_coin(std::exp(log_ratio)) : std::log(rng_.uniform()) < log_ratio;
  }
  /// A value of shape `batch + law.event_shape()`. A script needs a finite support.
  Array draw(const Law& law, const Shape& batch);

 private:
  bool scripted_coin(double probability);

  Rng rng_;
  const Script* script_;
};

}  // namespace worldfork

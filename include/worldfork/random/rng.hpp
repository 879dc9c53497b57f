#pragma once

#include <cstdint>
#include <limits>

#include "worldfork/random/key.hpp"

namespace worldfork {

/// Reads one key's stream in order. It is a UniformRandomBitGenerator, and the source of the five
/// kinds of noise from which every distribution draws. An invalid parameter gives NaN.
class Rng {
 public:
  using result_type = std::uint64_t;

  explicit Rng(Key key) : key_(key) {}

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return std::numeric_limits<result_type>::max(); }
  result_type operator()() { return key_.bits(counter_++); }

  /// Strictly between 0 and 1.
  double uniform() { return (static_cast<double>((*this)() >> 12) + 0.5) * 0x1p-52; }
  double normal();
  /// With unit scale.
  double gamma(double concentration);
  double poisson(double rate);
  double binomial(double trials, double p);

 private:
  Key key_;
  std::uint64_t counter_ = 0;
};

}  // namespace worldfork

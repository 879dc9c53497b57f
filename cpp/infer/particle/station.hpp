// The branching rule of the particle cascade (Paige, Wood, Doucet and Teh 2014).
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "worldfork/trace/chance.hpp"

namespace worldfork::particle {

struct Brood {
  std::size_t size;
  double log_weight;  ///< Of each child.
};

/// The arrivals at one barrier, and equation 14 of the paper.
class Station {
 public:
  /// The children's expected total weight is that of the arrival, which stands for `copies`.
  Brood arrive(double log_weight, double copies, double launched, Chance& chance) {
    arrivals_ += copies;
    if (log_weight == -kInfinity) return {0, log_weight};
    if (log_weight > log_scale_)
      total_ *= std::exp(std::exchange(log_scale_, log_weight) - log_weight);
    const double weight = std::exp(log_weight - log_scale_);
    total_ += copies * weight;
    double ratio = weight * arrivals_ / total_;
    if (ratio > 0.5 && std::abs(ratio - std::round(ratio)) < kRounding) ratio = std::round(ratio);
    if (ratio < 1 && !chance.accepts(std::log(ratio))) return {0, log_weight};
    const bool crowded = issued_ > std::min(launched, arrivals_ - 1);
    const double size = ratio < 1 ? 1 : crowded ? std::floor(ratio) : std::ceil(ratio);
    issued_ += copies * size;
    return {static_cast<std::size_t>(std::min(size, 0x1p62)),
            log_weight - std::log(ratio < 1 ? ratio : size)};
  }

 private:
  static constexpr double kRounding = 1e-9;

  double arrivals_ = 0, issued_ = 0;
  double log_scale_ = -kInfinity, total_ = 0;  // the arrivals' weight, on the scale of the largest
};

}  // namespace worldfork::particle

#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "infer/moves/patch.hpp"
#include "worldfork/dist/transform.hpp"

namespace worldfork::markov {

/// The unconstrained coordinates of a continuous patch, to be changed one at a time. An interval's
/// are `constrain`'s, written out for one number because sweeps spend their time here.
class Chart {
 public:
  /// At the patch's current values. If `plain`, real numbers are their own coordinates.
  void open(Patch& patch, bool plain) {
    patch_ = &patch;
    elementwise_ = patch.kind == Support::Kind::Real;
    plain_ = plain && elementwise_;
    if (!plain_) patch.group->bounds(patch.low, patch.high);
    dimension_ = elementwise_ ? patch.width : unconstrained_size(support(0), patch.event);
    theta_.resize(patch.size * dimension_);
    patch.proposed = patch.current;
  }
  /// Of one unit.
  std::size_t dimension() const { return dimension_; }

  struct Point {
    double theta;
    double log_jacobian;  ///< Up to a term that this coordinate does not change.
  };

  /// Where a unit's current value lies. It must come before `place` for that coordinate.
  Point locate(std::size_t unit, std::size_t coordinate) {
    if (!elementwise_) {
      const Expr theta =
          unconstrain(support(unit), Array(patch_->of(patch_->current, unit), patch_->event));
      std::ranges::transform(theta.array().elements(), thetas(unit).begin(), [](double x) {
        return std::isnan(x) ? 0 : std::clamp(x, -kFarthest, kFarthest);
      });
      return {thetas(unit)[coordinate], constrained(unit).log_jacobian.item()};
    }
    const std::size_t i = unit * dimension_ + coordinate;
    const double x = patch_->current[i];
    if (plain_) return {x, 0};
    const double low = patch_->low[i];
    const double high = patch_->high[i];
    if (low == -kInfinity && high == kInfinity) return {x, 0};
    const double above = low == -kInfinity ? 0 : log_gap(x - low, low);
    const double below = high == kInfinity ? 0 : log_gap(high - x, high);
    return {above - below, above + below};
  }

  /// Writes the unit's proposed value, with this coordinate at `theta`. Returns its log Jacobian.
  double place(std::size_t unit, std::size_t coordinate, double theta) {
    if (!elementwise_) {
      thetas(unit)[coordinate] = theta;
      const Constrained point = constrained(unit);
      std::ranges::copy(point.value.array().elements(), patch_->of(patch_->proposed, unit).begin());
      return point.log_jacobian.item();
    }
    const std::size_t i = unit * dimension_ + coordinate;
    double& x = patch_->proposed[i];
    const double low = plain_ ? -kInfinity : patch_->low[i];
    const double high = plain_ ? kInfinity : patch_->high[i];
    if (low == -kInfinity && high == kInfinity) return x = theta, 0;
    if (high == kInfinity) return x = low + std::exp(theta), inside(x, low, high, theta);
    if (low == -kInfinity) return x = high - std::exp(-theta), inside(x, low, high, -theta);
    const double tail = std::exp(-std::abs(theta));
    const double gap = (high - low) * tail / (1 + tail);
    x = theta < 0 ? low + gap : high - gap;
    return inside(x, low, high, std::log(gap * (high - low - gap)));
  }

 private:
  static constexpr double kFarthest = 700;

  /// A value that was rounded onto its bound counts as the nearest one inside.
  static double log_gap(double gap, double bound) {
    return std::log(
        std::max({gap, std::abs(bound) * std::numeric_limits<double>::epsilon() / 2, 1e-310}));
  }
  static double inside(double x, double low, double high, double log_jacobian) {
    return x > low && x < high ? log_jacobian : -kInfinity;
  }
  Support support(std::size_t unit) const {
    return {patch_->kind, patch_->low[unit * patch_->width], patch_->high[unit * patch_->width]};
  }
  std::span<double> thetas(std::size_t unit) {
    return std::span(theta_).subspan(unit * dimension_, dimension_);
  }
  Constrained constrained(std::size_t unit) {
    return constrain(support(unit), Array(thetas(unit)), patch_->event);
  }

  Patch* patch_ = nullptr;
  bool elementwise_ = true;
  bool plain_ = false;
  std::size_t dimension_ = 0;
  std::vector<double> theta_;
};

}  // namespace worldfork::markov

// The von Mises distribution of angles.
#pragma once

#include "worldfork/dist/scalar.hpp"
#include "worldfork/dist/special.hpp"

namespace worldfork {

/// log I₀(x) - x, for the modified Bessel function I₀.
double log_scaled_bessel_i0(double x);
Expr log_scaled_bessel_i0(const Expr& x);
/// 1 - I₁(x) / I₀(x).
double bessel_ratio_gap(double x);
Expr bessel_ratio_gap(const Expr& x);
/// A von Mises variate about 0, by rejection from a stream that the uniform variate `seed` names.
double von_mises_variate(double concentration, double seed);
Expr von_mises_variate(const Expr& concentration, const Expr& seed);
/// Von Mises about 0; `a` is the concentration.
const Curve& von_mises_curve();

namespace formula {

/// Angles from -π to π. `mean` is the mean direction and `variance` the circular variance.
template <class T>
struct VonMises {
  Parameter<T> loc;
  Parameter<T> concentration;

  WORLDFORK_SCALAR_MEMBERS(VonMises, loc, concentration)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "loc must be finite, and concentration positive and finite";

  Support support() const { return {.low = -kPi, .high = kPi}; }
  auto valid() const { return is_finite(loc) && is_positive(concentration); }
  T log_prob(const T& x) const {
    const T constant = log_scaled_bessel_i0(concentration) + 2 * kLogSqrt2Pi;
    return unless(abs(x) > kPi, -2.0 * concentration * square(sin(0.5 * (x - loc))) - constant);
  }
  T draw(auto&& noise) const {
    return wrapped(loc + von_mises_variate(concentration, noise.uniform()));
  }
  T mean() const { return wrapped(loc); }
  T variance() const { return bessel_ratio_gap(concentration); }
  T log_tail(const T& x, Tail tail) const {
    // Mirrored, the upper tail is the lower one.
    const T centre = mirrored<T>(loc, tail);
    const T end = clamp(mirrored(x, tail), -kPi, kPi);
    const T mass = log(clamp(turns(end - centre) - turns(-kPi - centre), 0.0, 1.0));
    return where(end == kPi, 0.0, mass);
  }

 private:
  static T wrapped(const T& angle) { return angle - 2 * kPi * rint(angle / (2 * kPi)); }
  /// The mass from -π to an offset from `loc`, counting one for each whole turn.
  T turns(const T& offset) const {
    return rint(offset / (2 * kPi)) +
           exp(von_mises_curve().log_tail(wrapped(offset), Tail::Lower, concentration));
  }
};
WORLDFORK_SCALAR_DEDUCTION(VonMises);

}  // namespace formula

using formula::VonMises;

}  // namespace worldfork

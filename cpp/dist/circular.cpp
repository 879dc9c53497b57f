// Draws follow Best and Fisher (1979), rearranged so that no step cancels at a huge concentration.
// Tails are Gauss-Legendre integrals of the density.
#include "worldfork/dist/circular.hpp"

#include <bit>
#include <boost/math/quadrature/gauss.hpp>
#include <boost/math/special_functions/bessel.hpp>

#include "expr/boost_policy.hpp"
#include "worldfork/dist/scalar_family.hpp"

namespace worldfork {
namespace {

using formula::kPi;
using formula::square;

/// I₀ overflows a little beyond this, where five terms of its asymptotic series are exact.
constexpr double kAsymptotic = 700;

double bessel_i(int order, double x) { return boost::math::cyl_bessel_i(order, x, BoostPolicy()); }

double centred_log_density(double x, double concentration, double) {
  return VonMises{0.0, concentration}.log_prob(x);
}

double centred_log_tail(double x, Tail tail, double concentration, double) {
  // Beyond `end` the density has fallen by a factor of exp(40).
  const double start = square(sin(x / 2));
  const double end = 2 * asin(sqrt(minimum(start + 20 / concentration, 1)));
  const double relative = boost::math::quadrature::gauss<double, 30>::integrate(
      [&](double t) { return exp(2 * concentration * (start - square(sin(t / 2)))); }, abs(x),
      maximum(end, abs(x)));
  return formula::as_tail(centred_log_density(x, concentration, 0) + log(relative),
                          x < 0 ? Tail::Lower : Tail::Upper, tail);
}

}  // namespace

double log_scaled_bessel_i0(double x) {
  if (x < kAsymptotic) return log(bessel_i(0, x) * exp(-x));
  const double y = 1 / x;
  return y * (1.0 / 8 + y * (1.0 / 16 + y * (25.0 / 384 + y * 13 / 128))) - 0.5 * log(2 * kPi * x);
}

double bessel_ratio_gap(double x) {
  if (x < kAsymptotic) return 1 - bessel_i(1, x) / bessel_i(0, x);
  const double y = 1 / x;
  return y * (0.5 + y * (1.0 / 8 + y * (1.0 / 8 + y * (25.0 / 128 + y * 13 / 32))));
}

Expr log_scaled_bessel_i0(const Expr& x) {
  static const Pointwise function(
      "log Bessel I0", [](const auto& at) { return log_scaled_bessel_i0(at[0]); },
      [](const auto& at, double, std::size_t) { return -bessel_ratio_gap(at[0]); });
  return function({x});
}

Expr bessel_ratio_gap(const Expr& x) {
  static const Pointwise function(
      "Bessel ratio", [](const auto& at) { return bessel_ratio_gap(at[0]); },
      [](const auto& at, double gap, std::size_t) { return (1 - gap) / at[0] - gap * (2 - gap); });
  return function({x});
}

double von_mises_variate(double concentration, double seed) {
  if (!formula::is_positive(concentration)) return kNaN;
  Rng rng(Key{std::bit_cast<std::uint64_t>(seed)}.split(0));
  // The envelope is a wrapped Cauchy law. `excess` is their r - 1, times the concentration.
  const double excess = 0.5 + 0.25 / (hypot(0.5, concentration) + concentration);
  while (true) {
    const double half_tangent =
        tan(kPi * (rng.uniform() - 0.5)) * sqrt(0.5 * excess / (concentration + 0.5 * excess));
    const double c = excess + 2 * (concentration / (1 + 1 / square(half_tangent)));
    if (log(c / rng.uniform()) + 1 >= c) return 2 * atan(half_tangent);
  }
}

Expr von_mises_variate(const Expr& concentration, const Expr& seed) {
  static const Pointwise function(
      "von Mises variate", [](const auto& at) { return von_mises_variate(at[0], at[1]); },
      // Implicitly, the variate is the quantile of a fixed probability.
      [](const auto& at, double x, std::size_t argument) {
        return argument == 0 ? von_mises_curve().shape_slope(x, at[0]) : 0.0;
      });
  return function({concentration, seed});
}

const Curve& von_mises_curve() {
  static const Curve curve({"von Mises", -kPi, kPi, centred_log_density, centred_log_tail,
                            [](double, Tail, double, double) { return kNaN; }});
  return curve;
}

WORLDFORK_INSTANTIATE_SCALAR(VonMises)

}  // namespace worldfork

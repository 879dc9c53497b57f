// Distributions on a half line.
#pragma once

#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/scalar.hpp"
#include "worldfork/dist/special.hpp"

namespace worldfork {
namespace formula {

/// The absolute value of Normal(0, scale).
template <class T>
struct HalfNormal {
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(HalfNormal, scale)
  using Value = T;
  static constexpr std::string_view kRequirement = "scale must be positive and finite";

  Support support() const { return {.low = 0.0}; }
  auto valid() const { return is_positive(scale); }
  T log_prob(const T& x) const {
    return unless(x < 0.0, -0.5 * square(x / scale) - (log(scale) + (kLogSqrt2Pi - kLog2)));
  }
  T draw(auto&& noise) const { return scale * abs(noise.normal()); }
  T mean() const { return scale * sqrt(2.0 / kPi); }
  T variance() const { return square(scale) * (1.0 - 2.0 / kPi); }
  T log_tail(const T& x, Tail tail) const {
    const T z = maximum(x, 0.0) / scale;
    return choose(
        z < 1.0, [&] { return as_tail(log(erf(z / std::numbers::sqrt2)), Tail::Lower, tail); },
        [&] { return as_tail(kLog2 + log_ndtr(-z), Tail::Upper, tail); });
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    return scale * sqrt(2.0 * gamma_curve().quantile(log_p, tail, 0.5));
  }
};
WORLDFORK_SCALAR_DEDUCTION(HalfNormal);

/// The absolute value of Cauchy(0, scale).
template <class T>
struct HalfCauchy {
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(HalfCauchy, scale)
  using Value = T;
  static constexpr std::string_view kRequirement = "scale must be positive and finite";

  Support support() const { return {.low = 0.0}; }
  auto valid() const { return is_positive(scale); }
  T log_prob(const T& x) const {
    return unless(x < 0.0, (kLog2 - kLogPi - log(scale)) - log1p(square(x / scale)));
  }
  T draw(auto&& noise) const { return scale * tan(0.5 * kPi * noise.uniform()); }
  T mean() const { return kInfinity; }
  T variance() const { return kInfinity; }
  T log_tail(const T& x, Tail tail) const {
    const T z = maximum(x, 0.0) / scale;
    return choose(
        z < 1.0, [&] { return as_tail(log(2.0 / kPi * atan(z)), Tail::Lower, tail); },
        [&] { return as_tail(log(2.0 / kPi * atan(1.0 / z)), Tail::Upper, tail); });
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    const T odds = sin(0.5 * kPi * exp(log_p)) / sin(0.5 * kPi * abs(expm1(log_p)));
    return tail == Tail::Lower ? scale * odds : scale / odds;
  }
};
WORLDFORK_SCALAR_DEDUCTION(HalfCauchy);

/// The exponential of Normal(loc, scale).
template <class T>
struct LogNormal {
  Parameter<T> loc;
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(LogNormal, loc, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "loc must be finite, and scale positive and finite";

  Support support() const { return {.low = 0.0}; }
  auto valid() const { return logarithm().valid(); }
  T log_prob(const T& x) const {
    const T log_x = log(x);
    return unless(x <= 0.0, logarithm().log_prob(log_x) - log_x);
  }
  T draw(auto&& noise) const { return exp(logarithm().draw(noise)); }
  T mean() const { return exp(loc + 0.5 * square(scale)); }
  T variance() const { return expm1(square(scale)) * square(mean()); }
  T log_tail(const T& x, Tail tail) const {
    return logarithm().log_tail(log(maximum(x, 0.0)), tail);
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    return exp(logarithm().tail_quantile(log_p, tail));
  }
  Normal<T> logarithm() const { return {loc, scale}; }
};
WORLDFORK_SCALAR_DEDUCTION(LogNormal);

/// The mean is 1 / rate.
template <class T>
struct Exponential {
  Parameter<T> rate;

  WORLDFORK_SCALAR_MEMBERS(Exponential, rate)
  using Value = T;
  static constexpr std::string_view kRequirement = "rate (1 / scale) must be positive and finite";

  Support support() const { return {.low = 0.0}; }
  auto valid() const { return is_positive(rate); }
  T log_prob(const T& x) const { return unless(x < 0.0, log(rate) - rate * x); }
  T draw(auto&& noise) const { return log(noise.uniform()) / -rate; }
  T mean() const { return 1.0 / rate; }
  T variance() const { return 1.0 / square(rate); }
  T log_tail(const T& x, Tail tail) const {
    return as_tail(-rate * maximum(x, 0.0), Tail::Upper, tail);
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    return abs(as_tail(log_p, tail, Tail::Upper)) / rate;
  }
};
WORLDFORK_SCALAR_DEDUCTION(Exponential);

/// The mean is concentration / rate.
template <class T>
struct Gamma {
  Parameter<T> concentration;
  Parameter<T> rate;

  WORLDFORK_SCALAR_MEMBERS(Gamma, concentration, rate)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "concentration and rate (1 / scale) must be positive and finite";

  Support support() const { return {.low = 0.0}; }
  auto valid() const { return is_positive(concentration) && is_positive(rate); }
  T log_prob(const T& x) const {
    const T constant = concentration * log(rate) - gammaln(concentration);
    return unless(x < 0.0 || x == kInfinity, xlogy(concentration - 1.0, x) - rate * x + constant);
  }
  T draw(auto&& noise) const { return noise.gamma(concentration) / rate; }
  T mean() const { return concentration / rate; }
  T variance() const { return concentration / square(rate); }
  T log_tail(const T& x, Tail tail) const {
    return gamma_curve().log_tail(rate * x, tail, concentration);
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    return gamma_curve().quantile(log_p, tail, concentration) / rate;
  }
};
WORLDFORK_SCALAR_DEDUCTION(Gamma);

/// `scale` divided by Gamma(concentration, 1).
template <class T>
struct InverseGamma {
  Parameter<T> concentration;
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(InverseGamma, concentration, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "concentration and scale must be positive and finite";

  Support support() const { return {.low = 0.0}; }
  auto valid() const { return is_positive(concentration) && is_positive(scale); }
  T log_prob(const T& x) const {
    const T constant = concentration * log(scale) - gammaln(concentration);
    return unless(x <= 0.0, constant - (concentration + 1.0) * log(x) - scale / x);
  }
  T draw(auto&& noise) const { return minimum(scale / noise.gamma(concentration), kLargest); }
  T mean() const { return where(concentration > 1.0, scale / (concentration - 1.0), kInfinity); }
  T variance() const {
    return where(concentration > 2.0, square(mean()) / (concentration - 2.0), kInfinity);
  }
  T log_tail(const T& x, Tail tail) const {
    return gamma_curve().log_tail(where(x <= 0.0, kInfinity, scale / x), other(tail),
                                  concentration);
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    return scale / gamma_curve().quantile(log_p, other(tail), concentration);
  }
};
WORLDFORK_SCALAR_DEDUCTION(InverseGamma);

/// P(X > x) = exp(-(x / scale)^concentration).
template <class T>
struct Weibull {
  Parameter<T> concentration;
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(Weibull, concentration, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "concentration and scale must be positive and finite";

  Support support() const { return {.low = 0.0}; }
  auto valid() const { return is_positive(concentration) && is_positive(scale); }
  T log_prob(const T& x) const {
    const T z = x / scale;
    return unless(
        x < 0.0 || x == kInfinity,
        log(concentration / scale) + xlogy(concentration - 1.0, z) - pow(z, concentration));
  }
  T draw(auto&& noise) const {
    return maximum(tail_quantile(log(noise.uniform()), Tail::Upper), kAboveZero);
  }
  T mean() const { return scale * exp(gammaln(1.0 + 1.0 / concentration)); }
  T variance() const {
    return square(scale) * exp(gammaln(1.0 + 2.0 / concentration)) - square(mean());
  }
  T log_tail(const T& x, Tail tail) const {
    return as_tail(where(x <= 0.0, 0.0, -pow(x / scale, concentration)), Tail::Upper, tail);
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    return scale * pow(abs(as_tail(log_p, tail, Tail::Upper)), 1.0 / concentration);
  }
};
WORLDFORK_SCALAR_DEDUCTION(Weibull);

/// P(X > x) = (scale / x)^alpha, from `scale` on.
template <class T>
struct Pareto {
  Parameter<T> scale;
  Parameter<T> alpha;

  WORLDFORK_SCALAR_MEMBERS(Pareto, scale, alpha)
  using Value = T;
  static constexpr std::string_view kRequirement = "scale and alpha must be positive and finite";

  Support support() const { return {.low = T(scale)}; }
  auto valid() const { return is_positive(scale) && is_positive(alpha); }
  T log_prob(const T& x) const {
    return unless(x < scale, (log(alpha) + alpha * log(scale)) - (alpha + 1.0) * log(x));
  }
  T draw(auto&& noise) const { return tail_quantile(log(noise.uniform()), Tail::Upper); }
  T mean() const { return where(alpha > 1.0, alpha * scale / (alpha - 1.0), kInfinity); }
  T variance() const {
    return where(alpha > 2.0, square(mean()) / (alpha * (alpha - 2.0)), kInfinity);
  }
  T log_tail(const T& x, Tail tail) const {
    return as_tail(-alpha * log(maximum(x / scale, 1.0)), Tail::Upper, tail);
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    return scale * exp(-as_tail(log_p, tail, Tail::Upper) / alpha);
  }
};
WORLDFORK_SCALAR_DEDUCTION(Pareto);

}  // namespace formula

using formula::HalfNormal, formula::HalfCauchy, formula::LogNormal, formula::Exponential,
    formula::Gamma, formula::InverseGamma, formula::Weibull, formula::Pareto;

}  // namespace worldfork

// Distributions on the real line or on an interval.
#pragma once

#include "worldfork/core/error.hpp"
#include "worldfork/dist/scalar.hpp"
#include "worldfork/dist/special.hpp"

namespace worldfork {
namespace formula {

/// `scale` is the standard deviation.
template <class T>
struct Normal {
  Parameter<T> loc;
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(Normal, loc, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "loc must be finite, and scale positive and finite";

  Support support() const { return {}; }
  auto valid() const { return is_finite(loc) && is_positive(scale); }
  T log_prob(const T& x) const {
    return -0.5 * square((x - loc) / scale) - (log(scale) + kLogSqrt2Pi);
  }
  T draw(auto&& noise) const { return loc + scale * noise.normal(); }
  T mean() const { return loc; }
  T variance() const { return square(scale); }
  T log_tail(const T& x, Tail tail) const { return log_ndtr(mirrored((x - loc) / scale, tail)); }
  T tail_quantile(const T& log_p, Tail tail) const {
    return loc + scale * normal_curve().quantile(log_p, tail);
  }
};
WORLDFORK_SCALAR_DEDUCTION(Normal);

/// `df` degrees of freedom; `scale` is not the standard deviation.
template <class T>
struct StudentT {
  Parameter<T> df;
  Parameter<T> loc = 0.0;
  Parameter<T> scale = 1.0;

  WORLDFORK_SCALAR_MEMBERS(StudentT, df, loc, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "df and scale must be positive and finite, and loc finite";

  Support support() const { return {}; }
  auto valid() const { return is_positive(df) && is_finite(loc) && is_positive(scale); }
  T log_prob(const T& x) const {
    const T constant = log_rising(0.5 * df, 0.5) - 0.5 * (log(df) + kLogPi);
    return (constant - log(scale)) - 0.5 * (df + 1.0) * log1p(square((x - loc) / scale) / df);
  }
  T draw(auto&& noise) const {
    const T z = noise.normal();
    return loc + scale * z * sqrt(0.5 * df / noise.gamma(0.5 * df));
  }
  T mean() const { return where(df > 1.0, loc, kNaN); }
  T variance() const {
    return where(df > 2.0, square(scale) * df / (df - 2.0), where(df > 1.0, kInfinity, kNaN));
  }
  T log_tail(const T& x, Tail tail) const {
    return student_curve().log_tail((x - loc) / scale, tail, df);
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    return loc + scale * student_curve().quantile(log_p, tail, df);
  }
};
WORLDFORK_SCALAR_DEDUCTION(StudentT);

/// `loc` is the median, and `scale` half the interquartile range.
template <class T>
struct Cauchy {
  Parameter<T> loc;
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(Cauchy, loc, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "loc must be finite, and scale positive and finite";

  Support support() const { return {}; }
  auto valid() const { return is_finite(loc) && is_positive(scale); }
  T log_prob(const T& x) const { return -(log(scale) + kLogPi) - log1p(square((x - loc) / scale)); }
  T draw(auto&& noise) const { return loc + scale * tan(kPi * (noise.uniform() - 0.5)); }
  T mean() const { return kNaN; }
  T variance() const { return kNaN; }
  T log_tail(const T& x, Tail tail) const {
    const T z = mirrored((x - loc) / scale, tail);
    return choose(
        z < 0.0, [&] { return log(atan2(1.0, -z) / kPi); },
        [&] { return log1p(-atan2(1.0, z) / kPi); });
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    const T z = choose(
        log_p < -kLog2, [&] { return -1.0 / tan(kPi * exp(log_p)); },
        [&] { return 1.0 / tan(kPi * abs(expm1(log_p))); });
    return loc + scale * mirrored(z, tail);
  }
};
WORLDFORK_SCALAR_DEDUCTION(Cauchy);

/// The density falls as exp(-|x - loc| / scale).
template <class T>
struct Laplace {
  Parameter<T> loc;
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(Laplace, loc, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "loc must be finite, and scale positive and finite";

  Support support() const { return {}; }
  auto valid() const { return is_finite(loc) && is_positive(scale); }
  T log_prob(const T& x) const { return -(log(scale) + kLog2) - abs(x - loc) / scale; }
  T draw(auto&& noise) const {
    const T u = noise.uniform() - 0.5;
    return loc - scale * sign(u) * log(1.0 - 2.0 * abs(u));
  }
  T mean() const { return loc; }
  T variance() const { return 2.0 * square(scale); }
  T log_tail(const T& x, Tail tail) const {
    const T z = mirrored((x - loc) / scale, tail);
    return choose(z < 0.0, [&] { return z - kLog2; }, [&] { return log1p(-0.5 * exp(-z)); });
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    const T z = choose(
        log_p < -kLog2, [&] { return log_p + kLog2; }, [&] { return -log(-2.0 * expm1(log_p)); });
    return loc + scale * mirrored(z, tail);
  }
};
WORLDFORK_SCALAR_DEDUCTION(Laplace);

/// The distribution function is the sigmoid of (x - loc) / scale.
template <class T>
struct Logistic {
  Parameter<T> loc;
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(Logistic, loc, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "loc must be finite, and scale positive and finite";

  Support support() const { return {}; }
  auto valid() const { return is_finite(loc) && is_positive(scale); }
  T log_prob(const T& x) const {
    const T z = -abs((x - loc) / scale);
    return z - 2.0 * softplus(z) - log(scale);
  }
  T draw(auto&& noise) const {
    const T u = noise.uniform();
    return loc + scale * log(u / (1.0 - u));
  }
  T mean() const { return loc; }
  T variance() const { return square(kPi * scale) / 3.0; }
  T log_tail(const T& x, Tail tail) const { return -softplus(mirrored((loc - x) / scale, tail)); }
  T tail_quantile(const T& log_p, Tail tail) const {
    return loc + scale * mirrored(log_p - log1mexp(log_p), tail);
  }
};
WORLDFORK_SCALAR_DEDUCTION(Logistic);

/// Of maxima.
template <class T>
struct Gumbel {
  Parameter<T> loc;
  Parameter<T> scale;

  WORLDFORK_SCALAR_MEMBERS(Gumbel, loc, scale)
  using Value = T;
  static constexpr std::string_view kRequirement =
      "loc must be finite, and scale positive and finite";

  Support support() const { return {}; }
  auto valid() const { return is_finite(loc) && is_positive(scale); }
  T log_prob(const T& x) const {
    const T z = (loc - x) / scale;
    return unless(x == -kInfinity, z - exp(z) - log(scale));
  }
  T draw(auto&& noise) const { return loc - scale * log(-log(noise.uniform())); }
  T mean() const { return loc + std::numbers::egamma * scale; }
  T variance() const { return square(kPi * scale) / 6.0; }
  T log_tail(const T& x, Tail tail) const {
    const T z = (loc - x) / scale;
    if (tail == Tail::Lower) return -exp(z);
    return choose(z < kLogEpsilon, [&] { return T(z); }, [&] { return log1mexp(-exp(z)); });
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    if (tail == Tail::Lower) return loc - scale * log(-log_p);
    return loc - scale * where(log_p < kLogEpsilon, log_p, log(-log1mexp(log_p)));
  }
};
WORLDFORK_SCALAR_DEDUCTION(Gumbel);

/// On the reals from `low` to `high`.
template <class T>
struct Uniform {
  Parameter<T> low;
  Parameter<T> high;

  WORLDFORK_SCALAR_MEMBERS(Uniform, low, high)
  using Value = T;
  static constexpr std::string_view kRequirement = "low and high must be finite, with low < high";

  Support support() const { return {.low = T(low), .high = T(high)}; }
  auto valid() const { return is_positive(high - low); }
  T log_prob(const T& x) const { return unless(!(x >= low && x <= high), -log(high - low)); }
  T draw(auto&& noise) const { return low + (high - low) * noise.uniform(); }
  T mean() const { return 0.5 * (low + high); }
  T variance() const { return square(high - low) / 12.0; }
  T log_tail(const T& x, Tail tail) const {
    return log(clamp((tail == Tail::Lower ? x - low : high - x) / (high - low), 0.0, 1.0));
  }
  T tail_quantile(const T& log_p, Tail tail) const {
    const T length = (high - low) * exp(log_p);
    return clamp(tail == Tail::Lower ? low + length : high - length, low, high);
  }
};
WORLDFORK_SCALAR_DEDUCTION(Uniform);

/// On the unit interval, with mean a / (a + b).
template <class T>
struct Beta {
  Parameter<T> a;
  Parameter<T> b;

  WORLDFORK_SCALAR_MEMBERS(Beta, a, b)
  using Value = T;
  static constexpr std::string_view kRequirement = "a and b must be positive and finite";

  Support support() const { return {.low = 0.0, .high = 1.0}; }
  auto valid() const { return is_positive(a) && is_positive(b); }
  T log_prob(const T& x) const {
    return unless(x < 0.0 || x > 1.0, xlogy(a - 1.0, x) + xlog1py(b - 1.0, -x) - log_beta(a, b));
  }
  T draw(auto&& noise) const {
    const T first = log_gamma_variate(noise, a);
    return clamp(expit(first - log_gamma_variate(noise, b)), kAboveZero, kBelowOne);
  }
  T mean() const { return a / (a + b); }
  T variance() const { return a * b / (square(a + b) * (a + b + 1.0)); }
  T log_tail(const T& x, Tail tail) const { return beta_curve().log_tail(x, tail, a, b); }
  T tail_quantile(const T& log_p, Tail tail) const {
    return beta_curve().quantile(log_p, tail, a, b);
  }
};
WORLDFORK_SCALAR_DEDUCTION(Beta);

/// Log density 0 between the bounds, never normalised. It has no draws.
template <class T>
struct Flat {
  Parameter<T> low = -kInfinity;
  Parameter<T> high = kInfinity;

  WORLDFORK_SCALAR_MEMBERS(Flat, low, high)
  using Value = T;
  static constexpr std::string_view kRequirement = "low must be less than high";

  static constexpr bool kImproper = true;
  Support support() const { return {.low = T(low), .high = T(high)}; }
  auto valid() const { return low < high; }
  T log_prob(const T& x) const { return unless(!(x >= low && x <= high), T(0.0)); }
  T draw(auto&&) const {
    fail(Cause::Unsupported,
         "Flat cannot be drawn from: give the site a proper distribution or a proposal, or use "
         "nuts");
  }
  T log_tail(const T&, Tail) const { fail(Cause::Unsupported, "Flat has no cdf"); }
};
WORLDFORK_SCALAR_DEDUCTION(Flat);

}  // namespace formula

using formula::Normal, formula::StudentT, formula::Cauchy, formula::Laplace, formula::Logistic,
    formula::Gumbel, formula::Uniform, formula::Beta, formula::Flat;

}  // namespace worldfork

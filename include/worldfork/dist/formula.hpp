// The vocabulary in which a distribution is written once, for doubles and for `Expr`.
#pragma once

#include <concepts>
#include <numbers>
#include <optional>
#include <type_traits>

#include "worldfork/dist/law.hpp"

namespace worldfork::formula {

inline constexpr double kPi = std::numbers::pi;
inline constexpr double kLog2 = std::numbers::ln2;
inline constexpr double kLogPi = 1.1447298858494001741;
inline constexpr double kLogSqrt2Pi = 0.91893853320467274178;
inline constexpr double kLargest = std::numeric_limits<double>::max();
/// The doubles nearest to 0 and 1 that a draw from an open support may take.
inline constexpr double kAboveZero = std::numeric_limits<double>::min();
inline constexpr double kBelowOne = 1 - 0x1p-53;
/// Below this, exp(x) vanishes beside 1.
inline constexpr double kLogEpsilon = -37;
/// From here on, differences of `gammaln` lose digits and Stirling's series takes over.
inline constexpr double kHuge = 1e6;

/// `double` if every argument is a number, otherwise `Expr`.
template <class... Arguments>
using Real = std::conditional_t<(std::convertible_to<Arguments, double> && ...), double, Expr>;

/// The truth of every element, if `condition` is concrete and they agree.
std::optional<bool> settled(const Expr& condition);

/// `where` on lazy branches: one that no element takes is neither evaluated nor recorded.
double choose(bool condition, const auto& yes, const auto& no) { return condition ? yes() : no(); }
Expr choose(const Expr& condition, const auto& yes, const auto& no) {
  if (const auto known = settled(condition)) return *known ? Expr(yes()) : Expr(no());
  const Expr taken = yes();
  return where(condition, taken, no());
}

/// `log_density`, or -inf where the value is outside the support.
inline double unless(bool outside, double log_density) {
  return outside ? -kInfinity : log_density;
}
Expr unless(const Expr& outside, const Expr& log_density);

auto square(const auto& x) { return x * x; }
auto clamp(const auto& x, const auto& low, const auto& high) {
  return minimum(maximum(x, low), high);
}

auto is_finite(const auto& x) { return abs(x) < kInfinity; }
auto is_positive(const auto& x) { return x > 0.0 && x < kInfinity; }
auto is_probability(const auto& x) { return x >= 0.0 && x <= 1.0; }
auto is_whole(const auto& x) { return x - floor(x) == 0.0; }
auto is_count(const auto& x) { return x >= 0.0 && is_whole(x); }

/// log(1 - exp(x)), for x up to 0.
auto log1mexp(const auto& x) {
  return choose(x > -kLog2, [&] { return log(-expm1(x)); }, [&] { return log1p(-exp(x)); });
}

constexpr Tail other(Tail tail) { return tail == Tail::Lower ? Tail::Upper : Tail::Lower; }
/// The log probability of the tail `wanted`, from that of the tail `given`.
template <class T>
T as_tail(const T& log_probability, Tail given, Tail wanted) {
  return given == wanted ? log_probability : log1mexp(log_probability);
}
/// Maps the upper tail of a symmetric law onto the lower.
template <class T>
T mirrored(const T& z, Tail tail) {
  return tail == Tail::Lower ? z : -z;
}

/// log Γ(a + k) - log Γ(a).
auto log_rising(const auto& a, const auto& k) {
  return choose(
      a > kHuge,
      [&] {
        return (a + k - 0.5) * log1p(k / a) + k * (log(a) - 1.0 - 1.0 / (12.0 * a * (a + k)));
      },
      [&] { return gammaln(a + k) - gammaln(a); });
}
auto log_beta(const auto& a, const auto& b) { return gammaln(a) + gammaln(b) - gammaln(a + b); }
auto log_choose(const auto& n, const auto& k) {
  return log_rising(n - k + 1.0, k) - gammaln(k + 1.0);
}

/// The logarithm of a unit gamma variate, which does not underflow at tiny concentrations.
auto log_gamma_variate(auto& noise, const auto& concentration) {
  const auto boosted = log(noise.gamma(concentration + 1.0));
  return boosted + log(noise.uniform()) / concentration;
}

}  // namespace worldfork::formula

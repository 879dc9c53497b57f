// Each elementwise operation on doubles. None throws: outside its domain it gives NaN.
#pragma once

#include <cmath>
#include <limits>

namespace worldfork {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

using std::abs, std::floor, std::ceil, std::rint, std::trunc, std::sqrt, std::cbrt, std::pow;
using std::exp, std::expm1, std::log, std::log1p, std::erf, std::erfc, std::hypot;
using std::sin, std::cos, std::tan, std::asin, std::acos, std::atan, std::atan2;
using std::sinh, std::cosh, std::tanh, std::asinh, std::acosh, std::atanh;

inline double negate(double x) { return -x; }
inline double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
inline double expit(double x) { return 1 / (1 + exp(-x)); }
/// log(1 + exp(x)).
inline double softplus(double x) { return (x > 0 ? x : 0) + log1p(exp(-abs(x))); }
double gammaln(double x);
double digamma(double x);
/// The logarithm of the standard normal distribution function, accurate in both tails.
double log_ndtr(double x);
/// The standard normal quantile.
double ndtri(double p);
inline bool logical_not(double x) { return x == 0; }

inline double add(double a, double b) { return a + b; }
inline double subtract(double a, double b) { return a - b; }
inline double multiply(double a, double b) { return a * b; }
inline double divide(double a, double b) { return a / b; }
/// With the sign of `b`, as in Python.
inline double mod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
inline double floor_divide(double a, double b) {
  return b == 0 ? a / b : rint((a - mod(a, b)) / b);
}
/// NaN if either is NaN; likewise `maximum`.
inline double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }
inline double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
inline double logaddexp(double a, double b) {
  return maximum(a, b) + log1p(exp(a == b ? 0 : -abs(a - b)));
}
/// x log(y), and 0 where x is 0; likewise x log(1 + y).
inline double xlogy(double x, double y) { return x == 0 ? 0 : x * log(y); }
inline double xlog1py(double x, double y) { return x == 0 ? 0 : x * log1p(y); }
inline bool less(double a, double b) { return a < b; }
inline bool less_equal(double a, double b) { return a <= b; }
inline bool equal(double a, double b) { return a == b; }
inline bool not_equal(double a, double b) { return a != b; }
inline bool logical_and(double a, double b) { return a != 0 && b != 0; }
inline bool logical_or(double a, double b) { return a != 0 || b != 0; }

inline double where(double condition, double a, double b) { return condition != 0 ? a : b; }

}  // namespace worldfork

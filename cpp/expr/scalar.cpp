#include "worldfork/expr/scalar.hpp"

#include <boost/math/special_functions/digamma.hpp>
#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <numbers>

#include "expr/boost_policy.hpp"

namespace worldfork {

double gammaln(double x) {
  if (std::isnan(x)) return x;
  if (std::isinf(x) || (x <= 0 && x == floor(x))) return kInfinity;
  return boost::math::lgamma(x, BoostPolicy());
}

double digamma(double x) {
  return std::isfinite(x) ? boost::math::digamma(x, BoostPolicy()) : log(x);
}

double log_ndtr(double x) {
  using std::numbers::pi, std::numbers::sqrt2;
  if (x > 0) return log1p(-0.5 * erfc(x / sqrt2));
  if (x > -35) return log(0.5 * erfc(-x / sqrt2));
  // The asymptotic series of Mills' ratio, whose eighth term is below 1e-18 here.
  double series = 0;
  for (int k = 13; k >= 1; k -= 2) series = -k / (x * x) * (1 + series);
  return -0.5 * x * x - log(-x) - 0.5 * log(2 * pi) + log1p(series);
}

double ndtri(double p) {
  if (p == 0 || p == 1) return p == 0 ? -kInfinity : kInfinity;
  if (!(p > 0 && p < 1)) return kNaN;
  return -std::numbers::sqrt2 * boost::math::erfc_inv(2 * p, BoostPolicy());
}

}  // namespace worldfork

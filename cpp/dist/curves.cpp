// Tails of the normal, gamma, beta and Student laws, from Boost.Math. Where a probability
// underflows, its logarithm comes from the function's continued fraction (DLMF 8.9 and 8.17).
#include <boost/math/special_functions/beta.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <boost/math/special_functions/log1p.hpp>
#include <boost/math/tools/fraction.hpp>
#include <utility>

#include "expr/boost_policy.hpp"
#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/positive.hpp"
#include "worldfork/dist/special.hpp"

namespace worldfork {
namespace {

namespace math = boost::math;
using formula::kLog2;

constexpr double kNearUnderflow = 1e-290;
/// Further on, Boost's series for the incomplete gamma function is slow, and then stops short.
constexpr double kHugeConcentration = 1e7;

/// b0 + a1 / (b1 + a2 / (b2 + ...)), where `term(n)` gives (an, bn).
template <class Term>
double continued_fraction(Term term) {
  struct Generator {
    using result_type = std::pair<double, double>;
    Term term;
    double n = 0;
    result_type operator()() { return term(n++); }
  } generator{term};
  std::uintmax_t most_terms = 10'000;
  return math::tools::continued_fraction_b(generator, 1e-15, most_terms);
}

double gamma_log_density(double x, double a, double) { return Gamma{a, 1.0}.log_prob(x); }

/// The normal score with the same tails, by Barndorff-Nielsen's r*. Its error is O(a^-3/2).
double huge_gamma_score(double x, double a) {
  const double excess = (x - a) / a;
  const double gap = excess < -0.5 ? excess - log(x / a) : -math::log1pmx(excess, BoostPolicy());
  const double root = sign(excess) * sqrt(2 * gap);
  const double skew = abs(excess) < 1e-5 ? 1.0 / 3 : log(excess / root) / root;
  return root * sqrt(a) + skew / sqrt(a);
}

double gamma_log_tail(double x, Tail tail, double a, double) {
  if (a > kHugeConcentration) return Normal{0.0, 1.0}.log_tail(huge_gamma_score(x, a), tail);
  // The tail away from the mean is the small one, unless the concentration is tiny.
  const Tail small = x < a && (a > 1 || a * log(x) < -kLog2) ? Tail::Lower : Tail::Upper;
  const bool lower = small == Tail::Lower;
  const double p = lower ? math::gamma_p(a, x, BoostPolicy()) : math::gamma_q(a, x, BoostPolicy());
  if (small != tail) return log1p(-p);
  if (p > kNearUnderflow) return log(p);
  const double fraction = continued_fraction([&](double n) {
    if (!lower) return std::pair(n * (a - n), x - a + 1 + 2 * n);
    return std::pair(x * (std::fmod(n, 2) == 0 ? n / 2 : -(a + (n - 1) / 2)), a + n);
  });
  return a * log(x) - x - gammaln(a) - log(fraction);
}

double gamma_quantile(double p, Tail tail, double a, double) {
  if (a > kHugeConcentration) return kNaN;
  return tail == Tail::Lower ? math::gamma_p_inv(a, p, BoostPolicy())
                             : math::gamma_q_inv(a, p, BoostPolicy());
}

double beta_log_density(double x, double a, double b) { return Beta{a, b}.log_prob(x); }

/// log I_x(a, b), far below the mean.
double beta_far_tail(double log_x, double log_rest, double a, double b) {
  const double x = exp(log_x);
  const double fraction = continued_fraction([&](double n) {
    const double m = floor(n / 2);
    const double top = n == 2 * m ? m * (b - m) : -(a + m) * (a + b + m);
    return std::pair(top * x / ((a + n - 1) * (a + n)), 1.0);
  });
  return a * log_x + b * log_rest - formula::log_beta(a, b) - log(a * fraction);
}

double beta_log_tail(double x, Tail tail, double a, double b) {
  const auto mass = [&](Tail side) {
    return side == Tail::Lower ? math::ibeta(a, b, x, BoostPolicy())
                               : math::ibetac(a, b, x, BoostPolicy());
  };
  const double p = mass(tail);
  if (p > 0.99) return log1p(-mass(formula::other(tail)));
  if (p > kNearUnderflow) return log(p);
  return tail == Tail::Lower ? beta_far_tail(log(x), log1p(-x), a, b)
                             : beta_far_tail(log1p(-x), log(x), b, a);
}

double beta_quantile(double p, Tail tail, double a, double b) {
  // Boost's root finder can fail to converge further out.
  if (p < 1e-30) return kNaN;
  return tail == Tail::Lower ? math::ibeta_inv(a, b, p, BoostPolicy())
                             : math::ibetac_inv(a, b, p, BoostPolicy());
}

double student_log_density(double t, double df, double) {
  return StudentT{df, 0.0, 1.0}.log_prob(t);
}

double student_log_tail(double t, Tail tail, double df, double) {
  const double ratio = t * t / df;
  double beyond = -kLog2;
  if (ratio < 1) {
    beyond += beta_curve().log_tail(ratio / (1 + ratio), Tail::Upper, 0.5, df / 2);
  } else if (ratio < 1 / kNearUnderflow) {
    beyond += beta_log_tail(1 / (1 + ratio), Tail::Lower, df / 2, 0.5);
  } else {
    beyond += beta_far_tail(log(df) - 2 * log(abs(t)), 0, df / 2, 0.5);
  }
  return formula::as_tail(beyond, t < 0 ? Tail::Lower : Tail::Upper, tail);
}

double student_quantile(double p, Tail tail, double df, double) {
  if (p < 1e-30) return kNaN;
  double rest = 0;
  const double x = math::ibeta_inv(df / 2, 0.5, 2 * p, &rest, BoostPolicy());
  return x > kNearUnderflow ? formula::mirrored(-sqrt(df * rest / x), tail) : kNaN;
}

}  // namespace

const Curve& normal_curve() {
  static const Curve curve(
      {"normal", -kInfinity, kInfinity,
       [](double z, double, double) { return Normal{0.0, 1.0}.log_prob(z); },
       [](double z, Tail tail, double, double) { return Normal{0.0, 1.0}.log_tail(z, tail); },
       [](double p, Tail tail, double, double) { return formula::mirrored(ndtri(p), tail); }});
  return curve;
}

const Curve& gamma_curve() {
  static const Curve curve(
      {"gamma", 0, kInfinity, gamma_log_density, gamma_log_tail, gamma_quantile});
  return curve;
}

const Curve& beta_curve() {
  static const Curve curve({"beta", 0, 1, beta_log_density, beta_log_tail, beta_quantile});
  return curve;
}

const Curve& student_curve() {
  static const Curve curve(
      {"Student", -kInfinity, kInfinity, student_log_density, student_log_tail, student_quantile});
  return curve;
}

}  // namespace worldfork

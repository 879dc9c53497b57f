// Normal, Poisson and binomial variates come from Boost.Random (the ziggurat, and Hörmann's
// transformed rejection), and gamma variates from Marsaglia and Tsang (2000). Counts too large for
// the rejection tests to be accurate are first split exactly by order statistics (Devroye 1986,
// chapter X).
#include "worldfork/random/rng.hpp"

#include <boost/random/binomial_distribution.hpp>
#include <boost/random/normal_distribution.hpp>
#include <boost/random/poisson_distribution.hpp>
#include <cmath>

#include "random/variates.hpp"

namespace worldfork {
namespace {

constexpr double kInvalid = std::numeric_limits<double>::quiet_NaN();
constexpr double kLargestDirectCount = 1e9;
constexpr double kLargestSearchedMean = 11;

/// Sequential search from zero. Boost's takes (1 - p)^n as a power, which loses a tiny p.
double search_binomial(Rng& rng, double trials, double p) {
  const double odds = p / (1 - p);
  double mass = std::exp(trials * std::log1p(-p));
  double u = rng.uniform();
  double count = 0;
  while (u > mass && mass > 0 && count < trials) {
    u -= mass;
    mass *= odds * (trials - count) / (count + 1);
    ++count;
  }
  return count;
}

}  // namespace

double Rng::normal() { return boost::random::normal_distribution<double>()(*this); }

double Rng::gamma(double concentration) {
  if (!(concentration > 0) || std::isinf(concentration)) return kInvalid;
  if (concentration < 1) {
    const double shrink = std::exp(std::log(uniform()) / concentration);
    return std::fmax(gamma(concentration + 1) * shrink, std::numeric_limits<double>::min());
  }
  const double d = concentration - 1.0 / 3;
  const double c = 1 / (3 * std::sqrt(d));
  while (true) {
    const double x = normal();
    const double w = c * x;
    if (w <= -1) continue;
    const double u = uniform();
    if (u < 1 - 0.0331 * (x * x) * (x * x) || gamma_accepts(d, w, x, u)) {
      return d * (1 + w) * (1 + w) * (1 + w);
    }
  }
}

double Rng::poisson(double rate) {
  if (!(rate >= 0) || std::isinf(rate)) return kInvalid;
  if (rate == 0) return 0;
  if (rate <= kLargestDirectCount) {
    return static_cast<double>(boost::random::poisson_distribution<std::int64_t>(rate)(*this));
  }
  const double events = std::floor(rate);
  const double arrival = gamma(events);
  return arrival <= rate ? events + poisson(rate - arrival) : binomial(events - 1, rate / arrival);
}

double Rng::binomial(double trials, double p) {
  if (!(trials >= 0 && p >= 0 && p <= 1) || std::isinf(trials) || trials != std::floor(trials)) {
    return kInvalid;
  }
  if (p > 0.5) return trials - binomial(trials, 1 - p);
  if ((trials + 1) * p < kLargestSearchedMean) return search_binomial(*this, trials, p);
  if (trials <= kLargestDirectCount) {
    const auto whole = static_cast<std::int64_t>(trials);
    return static_cast<double>(boost::random::binomial_distribution<std::int64_t>(whole, p)(*this));
  }
  const double rank = std::floor(trials * p);
  const double below = gamma(rank);
  const double point = below / (below + gamma(trials + 1 - rank));
  return point <= p ? rank + binomial(trials - rank, (p - point) / (1 - point))
                    : binomial(rank - 1, p / point);
}

}  // namespace worldfork

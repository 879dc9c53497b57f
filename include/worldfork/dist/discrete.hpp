// Distributions of whole numbers.
#pragma once

#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/scalar.hpp"
#include "worldfork/dist/special.hpp"

namespace worldfork {

/// A sum of beta-binomial masses, for whole `k` from 0 to below `n`.
double beta_binomial_log_tail(double k, double n, double a, double b, Tail tail);
Expr beta_binomial_log_tail(const Expr& k, const Expr& n, const Expr& a, const Expr& b, Tail tail);

namespace formula {

/// `count` times `logarithm`, where zero times an infinity is zero.
auto times(const auto& count, const auto& logarithm) {
  return choose(count == 0.0, [] { return 0.0; }, [&] { return count * logarithm; });
}

/// The Poisson log mass without cancellation at huge counts, after Loader (2000). `plain` gives
/// k log(rate).
template <class T>
T poisson_log_mass(const T& k, const T& rate, const auto& plain) {
  const auto saddle_point = [&] {
    const T excess = rate - k;
    const T log_ratio = where(rate < 0.5 * k, log(rate / k), log1p(excess / k));
    return k * log_ratio - excess - (0.5 * log(k) + kLogSqrt2Pi + 1.0 / (12.0 * k));
  };
  return choose(k > kHuge, saddle_point, [&] { return plain() - rate - gammaln(k + 1.0); });
}
template <class T>
T poisson_log_mass(const T& k, const T& rate) {
  return poisson_log_mass(k, rate, [&] { return xlogy(k, rate); });
}

/// The binomial log mass at huge `n`: two Poisson counts, given their total.
template <class T>
T huge_binomial_log_mass(const T& k, const T& n, const T& p, const T& q) {
  return poisson_log_mass<T>(k, n * p) + poisson_log_mass<T>(n - k, n * q) - poisson_log_mass(n, n);
}

/// `inside(k)` is the log tail at a whole number from 0 to below `last`.
template <class T>
T count_log_tail(const T& x, const T& last, Tail tail, const auto& inside) {
  const double below = tail == Tail::Lower ? -kInfinity : 0.0;
  const double above = tail == Tail::Lower ? 0.0 : -kInfinity;
  return choose(
      x < 0.0 || x >= last, [&] { return where(x < 0.0, below, above); },
      [&] { return inside(floor(x)); });
}

/// 1 with probability `p`, and otherwise 0.
template <class T>
struct Bernoulli {
  Parameter<T> p;

  WORLDFORK_SCALAR_MEMBERS(Bernoulli, p)
  using Value = Whole<T, int>;
  static constexpr std::string_view kRequirement = "p must be between 0 and 1";

  Support support() const { return {Support::Kind::Integer, 0, 1}; }
  auto valid() const { return is_probability(p); }
  T log_prob(const T& x) const {
    return unless(x != 0.0 && x != 1.0, log((1.0 - x) + (2.0 * x - 1.0) * p));
  }
  T draw(auto&& noise) const { return noise.uniform() < p; }
  T mean() const { return p; }
  T variance() const { return p * (1.0 - p); }
  T log_tail(const T& x, Tail tail) const {
    return count_log_tail<T>(x, 1.0, tail,
                             [&](const T&) { return tail == Tail::Lower ? log1p(-p) : log(p); });
  }
};
WORLDFORK_SCALAR_DEDUCTION(Bernoulli);

/// Bernoulli with p = expit(logits).
template <class T>
struct BernoulliLogits {
  Parameter<T> logits;

  WORLDFORK_SCALAR_MEMBERS(BernoulliLogits, logits)
  using Value = Whole<T, int>;
  static constexpr std::string_view kRequirement = "logits must not be NaN";

  Support support() const { return {Support::Kind::Integer, 0, 1}; }
  auto valid() const { return logits <= kInfinity; }
  T log_prob(const T& x) const {
    return unless(x != 0.0 && x != 1.0, -softplus((1.0 - 2.0 * x) * logits));
  }
  T draw(auto&& noise) const { return noise.uniform() < mean(); }
  T mean() const { return expit(logits); }
  T variance() const { return expit(logits) * expit(-logits); }
  T log_tail(const T& x, Tail tail) const {
    return count_log_tail<T>(x, 1.0, tail,
                             [&](const T&) { return -softplus(mirrored<T>(logits, tail)); });
  }
};
WORLDFORK_SCALAR_DEDUCTION(BernoulliLogits);

/// The successes in `n` trials, each of probability `p`.
template <class T>
struct Binomial {
  Parameter<T> n;
  Parameter<T> p;

  WORLDFORK_SCALAR_MEMBERS(Binomial, n, p)
  using Value = Whole<T>;
  static constexpr std::string_view kRequirement =
      "n must be a whole number from 0, and p between 0 and 1";

  Support support() const { return {Support::Kind::Integer, 0, T(n)}; }
  auto valid() const { return is_count(n) && is_probability(p); }
  T log_prob(const T& x) const {
    const auto huge = [&] { return huge_binomial_log_mass<T>(x, n, p, 1.0 - p); };
    const auto plain = [&] { return xlogy(x, p) + xlog1py(n - x, -p) + log_choose(n, x); };
    return unless(!is_count(x) || x > n, choose(n > kHuge, huge, plain));
  }
  T draw(auto&& noise) const { return noise.binomial(n, p); }
  T mean() const { return n * p; }
  T variance() const { return n * p * (1.0 - p); }
  T log_tail(const T& x, Tail tail) const {
    return count_log_tail<T>(x, n, tail, [&](const T& k) {
      return beta_curve().log_tail(p, other(tail), k + 1.0, n - k);
    });
  }
};
WORLDFORK_SCALAR_DEDUCTION(Binomial);

/// Binomial with p = expit(logits).
template <class T>
struct BinomialLogits {
  Parameter<T> n;
  Parameter<T> logits;

  WORLDFORK_SCALAR_MEMBERS(BinomialLogits, n, logits)
  using Value = Whole<T>;
  static constexpr std::string_view kRequirement =
      "n must be a whole number from 0, and logits not NaN";

  Support support() const { return plain().support(); }
  auto valid() const { return is_count(n) && logits <= kInfinity; }
  T log_prob(const T& x) const {
    const auto huge = [&] {
      return huge_binomial_log_mass<T>(x, n, expit(logits), expit(-logits));
    };
    const auto small = [&] {
      const auto likely = logits > 0.0;
      return times(where(likely, x - n, x), logits) - n * softplus(where(likely, -logits, logits)) +
             log_choose(n, x);
    };
    return unless(!is_count(x) || x > n, choose(n > kHuge, huge, small));
  }
  T draw(auto&& noise) const { return plain().draw(noise); }
  T mean() const { return plain().mean(); }
  T variance() const { return mean() * expit(-logits); }
  T log_tail(const T& x, Tail tail) const { return plain().log_tail(x, tail); }
  Binomial<T> plain() const { return {n, expit(logits)}; }
};
WORLDFORK_SCALAR_DEDUCTION(BinomialLogits);

/// Binomial with p drawn from Beta(a, b).
template <class T>
struct BetaBinomial {
  Parameter<T> n;
  Parameter<T> a;
  Parameter<T> b;

  WORLDFORK_SCALAR_MEMBERS(BetaBinomial, n, a, b)
  using Value = Whole<T>;
  static constexpr std::string_view kRequirement =
      "n must be a whole number from 0, and a and b positive and finite";

  Support support() const { return {Support::Kind::Integer, 0, T(n)}; }
  auto valid() const { return is_count(n) && Beta<T>{a, b}.valid(); }
  T log_prob(const T& x) const {
    const T terms = log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n);
    return unless(!is_count(x) || x > n, terms + log_choose(n, x));
  }
  T draw(auto&& noise) const { return noise.binomial(n, Beta<T>{a, b}.draw(noise)); }
  T mean() const { return n * a / (a + b); }
  T variance() const { return n * (a + b + n) * Beta<T>{a, b}.variance(); }
  T log_tail(const T& x, Tail tail) const {
    return count_log_tail<T>(x, n, tail,
                             [&](const T& k) { return beta_binomial_log_tail(k, n, a, b, tail); });
  }
};
WORLDFORK_SCALAR_DEDUCTION(BetaBinomial);

/// A count whose mean is `rate`.
template <class T>
struct Poisson {
  Parameter<T> rate;

  WORLDFORK_SCALAR_MEMBERS(Poisson, rate)
  using Value = Whole<T>;
  static constexpr std::string_view kRequirement = "rate must be finite and at least 0";

  Support support() const { return {Support::Kind::Integer, 0}; }
  auto valid() const { return rate >= 0.0 && rate < kInfinity; }
  T log_prob(const T& x) const { return unless(!is_count(x), poisson_log_mass<T>(x, rate)); }
  T draw(auto&& noise) const { return noise.poisson(rate); }
  T mean() const { return rate; }
  T variance() const { return rate; }
  T log_tail(const T& x, Tail tail) const {
    return count_log_tail<T>(x, kInfinity, tail, [&](const T& k) {
      return gamma_curve().log_tail(rate, other(tail), k + 1.0);
    });
  }
};
WORLDFORK_SCALAR_DEDUCTION(Poisson);

/// Poisson with rate = exp(log_rate).
template <class T>
struct PoissonLog {
  Parameter<T> log_rate;

  WORLDFORK_SCALAR_MEMBERS(PoissonLog, log_rate)
  using Value = Whole<T>;
  static constexpr std::string_view kRequirement = "log_rate must be less than infinity";

  Support support() const { return {Support::Kind::Integer, 0}; }
  auto valid() const { return log_rate < kInfinity; }
  T log_prob(const T& x) const {
    const auto product = [&] { return times(x, log_rate); };
    return unless(!is_count(x), poisson_log_mass<T>(x, mean(), product));
  }
  T draw(auto&& noise) const { return noise.poisson(minimum(mean(), kLargest)); }
  T mean() const { return exp(log_rate); }
  T variance() const { return mean(); }
  T log_tail(const T& x, Tail tail) const { return Poisson<T>{mean()}.log_tail(x, tail); }
};
WORLDFORK_SCALAR_DEDUCTION(PoissonLog);

/// A Poisson count whose rate is gamma with mean `mu`. Its variance is mu + mu² / concentration.
template <class T>
struct NegativeBinomial {
  Parameter<T> mu;
  Parameter<T> concentration;

  WORLDFORK_SCALAR_MEMBERS(NegativeBinomial, mu, concentration)
  using Value = Whole<T>;
  static constexpr std::string_view kRequirement =
      "the mean must be finite and at least 0, and concentration positive and finite";

  Support support() const { return {Support::Kind::Integer, 0}; }
  auto valid() const { return Poisson<T>{mu}.valid() && is_positive(concentration); }
  T log_prob(const T& x) const {
    const T terms = xlogy(x, mu / (mu + concentration)) - concentration * log1p(mu / concentration);
    return unless(!is_count(x), terms + (log_rising(concentration, x) - gammaln(x + 1.0)));
  }
  T draw(auto&& noise) const {
    return noise.poisson(mu / concentration * noise.gamma(concentration));
  }
  T mean() const { return mu; }
  T variance() const { return mu + square(mu) / concentration; }
  T log_tail(const T& x, Tail tail) const {
    return count_log_tail<T>(x, kInfinity, tail, [&](const T& k) {
      return beta_curve().log_tail(mu / (mu + concentration), other(tail), k + 1.0, concentration);
    });
  }
};
WORLDFORK_SCALAR_DEDUCTION(NegativeBinomial);

/// The failures before the first success: 0, 1, 2 and so on.
template <class T>
struct Geometric {
  Parameter<T> p;

  WORLDFORK_SCALAR_MEMBERS(Geometric, p)
  using Value = Whole<T>;
  static constexpr std::string_view kRequirement = "p must be above 0 and at most 1";

  Support support() const { return {Support::Kind::Integer, 0}; }
  auto valid() const { return p > 0.0 && p <= 1.0; }
  T log_prob(const T& x) const { return unless(!is_count(x), xlog1py(x, -p) + log(p)); }
  T draw(auto&& noise) const { return floor(log(noise.uniform()) / log1p(-p)); }
  T mean() const { return (1.0 - p) / p; }
  T variance() const { return mean() / p; }
  T log_tail(const T& x, Tail tail) const {
    return count_log_tail<T>(x, kInfinity, tail, [&](const T& k) {
      return as_tail<T>((k + 1.0) * log1p(-p), Tail::Upper, tail);
    });
  }
};
WORLDFORK_SCALAR_DEDUCTION(Geometric);

/// Both bounds are included.
template <class T>
struct DiscreteUniform {
  Parameter<T> low;
  Parameter<T> high;

  WORLDFORK_SCALAR_MEMBERS(DiscreteUniform, low, high)
  using Value = Whole<T>;
  static constexpr std::string_view kRequirement =
      "low and high must be whole numbers, with low <= high";

  Support support() const { return {Support::Kind::Integer, T(low), T(high)}; }
  auto valid() const { return is_whole(low) && is_count(high - low); }
  T log_prob(const T& x) const {
    return unless(!is_whole(x) || x < low || x > high, -log(count()));
  }
  T draw(auto&& noise) const { return low + floor(count() * noise.uniform()); }
  T mean() const { return 0.5 * (low + high); }
  T variance() const { return (square(count()) - 1.0) / 12.0; }
  T log_tail(const T& x, Tail tail) const {
    return count_log_tail<T>(x - low, high - low, tail, [&](const T& k) {
      return log((tail == Tail::Lower ? k + 1.0 : high - low - k) / count());
    });
  }
  T count() const { return high - low + 1.0; }
};
WORLDFORK_SCALAR_DEDUCTION(DiscreteUniform);

}  // namespace formula

using formula::BetaBinomial, formula::Bernoulli, formula::BernoulliLogits, formula::Binomial,
    formula::BinomialLogits, formula::Poisson, formula::PoissonLog, formula::NegativeBinomial,
    formula::Geometric, formula::DiscreteUniform;

}  // namespace worldfork

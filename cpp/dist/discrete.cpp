#include "worldfork/dist/discrete.hpp"

#include "worldfork/dist/scalar_family.hpp"

namespace worldfork {
namespace {

/// Calls `visit(j, log mass)` for each count in a tail of a beta-binomial law.
void each_in_tail(const Pointwise::Arguments& at, Tail tail, const auto& visit) {
  constexpr double kMostTerms = 1e7;
  const auto [k, n, a, b] = at;
  const BetaBinomial law{n, a, b};
  if (!law.valid() || !(k >= 0 && k < n)) return;
  const double first = tail == Tail::Lower ? 0 : k + 1;
  const double count = tail == Tail::Lower ? k + 1 : n - k;
  if (count > kMostTerms) {
    fail(Cause::Limit, "a tail of ", law.law(), " would take more than ", kMostTerms, " terms");
  }
  for (int i = 0; i < count; ++i) visit(first + i, law.log_prob(first + i));
}

Pointwise beta_binomial_tail(Tail tail) {
  return {
      "beta-binomial tail",
      [tail](const auto& at) { return beta_binomial_log_tail(at[0], at[1], at[2], at[3], tail); },
      [tail](const auto& at, double value, std::size_t argument) {
        if (argument < 2) return 0.0;
        const double n = at[1], own = at[argument], both = at[2] + at[3];
        double slope = digamma(both) - digamma(both + n) - digamma(own);
        each_in_tail(at, tail, [&](double j, double log_mass) {
          slope += exp(log_mass - value) * digamma(own + (argument == 2 ? j : n - j));
        });
        return slope;
      }};
}

}  // namespace

double beta_binomial_log_tail(double k, double n, double a, double b, Tail tail) {
  double total = -kInfinity;
  each_in_tail({k, n, a, b}, tail, [&](double, double term) { total = logaddexp(total, term); });
  return minimum(total, 0);
}

Expr beta_binomial_log_tail(const Expr& k, const Expr& n, const Expr& a, const Expr& b, Tail tail) {
  static const Pointwise lower = beta_binomial_tail(Tail::Lower);
  static const Pointwise upper = beta_binomial_tail(Tail::Upper);
  return (tail == Tail::Lower ? lower : upper)({k, n, a, b});
}

WORLDFORK_INSTANTIATE_SCALAR(Bernoulli)
WORLDFORK_INSTANTIATE_SCALAR(BernoulliLogits)
WORLDFORK_INSTANTIATE_SCALAR(Binomial)
WORLDFORK_INSTANTIATE_SCALAR(BinomialLogits)
WORLDFORK_INSTANTIATE_SCALAR(BetaBinomial)
WORLDFORK_INSTANTIATE_SCALAR(Poisson)
WORLDFORK_INSTANTIATE_SCALAR(PoissonLog)
WORLDFORK_INSTANTIATE_SCALAR(NegativeBinomial)
WORLDFORK_INSTANTIATE_SCALAR(Geometric)
WORLDFORK_INSTANTIATE_SCALAR(DiscreteUniform)

}  // namespace worldfork

#include "dist/catalogue.hpp"

#include <unordered_map>

#include "worldfork/dist/dist.hpp"

namespace worldfork {
namespace {

using Catalogue = std::unordered_map<std::string_view, std::shared_ptr<const Family>>;

template <template <class> class... Scalars>
Catalogue catalogue(const auto&... others) {
  Catalogue families;
  for (const auto& family : {scalar_family<Scalars>()..., others...}) {
    families.emplace(family->name(), family);
  }
  return families;
}

}  // namespace

std::shared_ptr<const Family> find_family(std::string_view name) {
  static const Catalogue families =
      catalogue<Normal, StudentT, Cauchy, Laplace, Logistic, Gumbel, Uniform, Beta, Flat, VonMises,
                HalfNormal, HalfCauchy, LogNormal, Exponential, Gamma, InverseGamma, Weibull,
                Pareto, Bernoulli, BernoulliLogits, Binomial, BinomialLogits, BetaBinomial, Poisson,
                PoissonLog, NegativeBinomial, Geometric, DiscreteUniform>(
          categorical_family(), categorical_logits_family(), ordered_logistic_family(),
          dirichlet_family(), multinomial_family(), multivariate_normal_family(),
          multivariate_normal_tril_family(), lkj_cholesky_family(), wishart_family(),
          delta_family(), truncated_family(), censored_family(), ordered_family(),
          mixture_family());
  const auto found = families.find(name);
  return found == families.end() ? nullptr : found->second;
}

}  // namespace worldfork

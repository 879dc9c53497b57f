// Distributions of vectors and matrices.
#pragma once

#include "worldfork/dist/operand.hpp"

namespace worldfork {

const std::shared_ptr<const Family>& dirichlet_family();
const std::shared_ptr<const Family>& multinomial_family();
const std::shared_ptr<const Family>& multivariate_normal_family();
const std::shared_ptr<const Family>& multivariate_normal_tril_family();
const std::shared_ptr<const Family>& lkj_cholesky_family();
const std::shared_ptr<const Family>& wishart_family();

/// On the simplex, with means in proportion to `alpha`.
struct Dirichlet : ArrayValued {
  explicit Dirichlet(const Operand& alpha) : ArrayValued({dirichlet_family(), {alpha.value}}) {}
};

/// How many of `n` trials fall in each category.
struct Multinomial : ArrayValued {
  Multinomial(const Operand& n, const Operand& probs)
      : ArrayValued({multinomial_family(), {n.value, probs.value}}) {}
};

/// `cov` is the covariance matrix.
struct MultivariateNormal : ArrayValued {
  MultivariateNormal(const Operand& loc, const Operand& cov)
      : ArrayValued({multivariate_normal_family(), {loc.value, cov.value}}) {}
};

/// From the lower Cholesky factor of the covariance.
struct MultivariateNormalTril : ArrayValued {
  MultivariateNormalTril(const Operand& loc, const Operand& scale_tril)
      : ArrayValued({multivariate_normal_tril_family(), {loc.value, scale_tril.value}}) {}
};

/// The lower Cholesky factor of a correlation matrix R with density ∝ det(R)^(concentration - 1).
struct LKJCholesky : ArrayValued {
  explicit LKJCholesky(std::int64_t dimension, const Operand& concentration = 1.0)
      : ArrayValued({lkj_cholesky_family(), {dimension, concentration.value}}) {}
};

/// Its mean is `df` times `scale`.
struct Wishart : ArrayValued {
  Wishart(const Operand& df, const Operand& scale)
      : ArrayValued({wishart_family(), {df.value, scale.value}}) {}
};

}  // namespace worldfork

#include "worldfork/dist/multivariate.hpp"

#include "dist/array_family.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/discrete.hpp"

namespace worldfork {
namespace {

using namespace formula;
using Kind = Support::Kind;

Expr sum_matrix(const Expr& matrix) { return sum(sum(matrix, -1), -1); }
Expr log_determinant(const Expr& factor) { return sum(log(diagonal(factor)), -1); }

/// Standard normals below the diagonal, and on it the roots of chi-squares with `df`, `df` - 1, ...
/// degrees of freedom (Bartlett 1933).
Expr bartlett_factor(const Noise& noise, const Expr& df, std::int64_t size) {
  const Expr halves = 0.5 * (unsqueeze(df) - Array::range(size));
  const Expr roots = sqrt(2.0 * noise.shaped(noise.shape() + Shape{size}).gamma(halves));
  const Expr normals = noise.shaped(noise.shape() + Shape{size, size}).normal();
  const Expr offsets = diagonal_offsets(size);
  return where(offsets < 0, normals, where(offsets == 0, unsqueeze(roots), 0.0));
}

class DirichletFamily final : public ArrayFamily {
 public:
  DirichletFamily()
      : ArrayFamily({"Dirichlet", "alpha", "alpha must be positive and finite"}, {1}) {}

  Shape event_shape(const Law& law) const override { return {alpha(law).shape()[-1]}; }
  Support support(const Law&) const override { return {Kind::Simplex, 0.0, 1.0}; }
  Expr valid(const Law& law) const override { return all(is_positive(alpha(law)), -1); }
  Expr log_prob(const Law& law, const Expr& x) const override {
    const Expr& a = alpha(law);
    const Expr constant = gammaln(sum(a, -1)) - sum(gammaln(a), -1);
    return unless(!is_simplex(x), sum(xlogy(a - 1.0, x), -1) + constant);
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    const Noise each = noise.shaped(noise.shape() + event_shape(law));
    const Expr logs = log_gamma_variate(each, alpha(law));
    return maximum(exp(logs - unsqueeze(logsumexp(logs, -1))), kAboveZero);
  }
  Expr mean(const Law& law) const override { return alpha(law) / total(law); }
  Expr variance(const Law& law) const override {
    return mean(law) * (1.0 - mean(law)) / (total(law) + 1.0);
  }

 private:
  const Expr& alpha(const Law& law) const { return parameter(law, 0); }
  Expr total(const Law& law) const { return unsqueeze(sum(alpha(law), -1)); }
};

class MultinomialFamily final : public ArrayFamily {
 public:
  MultinomialFamily()
      : ArrayFamily({"Multinomial", "n, probs",
                     "n must be a whole number from 0, and probs at least 0 with sum 1"},
                    {0, 1}) {}

  Shape event_shape(const Law& law) const override { return {parameter(law, 1).shape()[-1]}; }
  DType dtype(const Law&) const override { return DType::Int; }
  Support support(const Law& law) const override { return {Kind::Counts, 0, parameter(law, 0)}; }
  Expr valid(const Law& law) const override {
    return is_count(parameter(law, 0)) && is_simplex(parameter(law, 1));
  }
  /// Independent Poisson counts, given their total.
  Expr log_prob(const Law& law, const Expr& x) const override {
    const Expr& n = parameter(law, 0);
    return unless(!contains(support(law), x, 1),
                  sum(poisson_log_mass(x, mean(law)), -1) - poisson_log_mass(n, n));
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    const Expr& probs = parameter(law, 1);
    const Expr shares = where(probs > 0.0, probs / suffix_sums(probs), 0.0);
    Expr left = broadcast_to(parameter(law, 0), noise.shape());
    std::vector<Expr> counts;
    for (std::int64_t k = 0; k + 1 < probs.shape()[-1]; ++k) {
      counts.push_back(noise.binomial(left, column(shares, k)));
      left -= counts.back();
    }
    counts.push_back(left);
    return stack(counts, -1);
  }
  Expr mean(const Law& law) const override { return unsqueeze(parameter(law, 0)) * masses(law); }
  Expr variance(const Law& law) const override { return mean(law) * (1.0 - masses(law)); }

 private:
  Expr masses(const Law& law) const {
    return parameter(law, 1) / unsqueeze(sum(parameter(law, 1), -1));
  }
};

/// With `kGaps`, a value may have NaN entries.
template <bool kFactored, bool kGaps = false>
class MultivariateNormalFamily final : public ArrayFamily {
 public:
  MultivariateNormalFamily()
      : ArrayFamily(kFactored ? Text{"MultivariateNormalTril", "loc, scale_tril",
                                     "loc must be finite, and scale_tril lower triangular and "
                                     "finite with a positive diagonal"}
                              : Text{"MultivariateNormal", "loc, cov",
                                     "loc must be finite, and cov symmetric and positive definite"},
                    {0, 2}) {}

  Shape batch_shape(const Law& law) const override {
    return joined(leading(loc(law).shape(), 1), leading(parameter(law, 1).shape(), 2));
  }
  Shape event_shape(const Law& law) const override { return {parameter(law, 1).shape()[-1]}; }
  Support support(const Law&) const override { return {}; }
  Expr valid(const Law& law) const override {
    const Expr& matrix = parameter(law, 1);
    return all(is_finite(loc(law)), -1) &&
           (kFactored ? is_factor(matrix) : contains({Kind::PositiveDefinite}, matrix, 2));
  }
  Law marginal(const Law& law) const override {
    return {family_of<MultivariateNormalFamily<kFactored, true>>(), law.parameters()};
  }
  /// A missing entry becomes an independent standard normal at zero, less its constant.
  Expr log_prob(const Law& law, const Expr& x) const override {
    if constexpr (!kGaps) return centred(factor(law), x - loc(law), event_shape(law)[0]);
    const Expr there = x == x;  // NOLINT(misc-redundant-expression): NaN differs from itself
    const Expr& matrix = parameter(law, 1);
    const Expr cov = where(unsqueeze(there) && transpose(unsqueeze(there)),
                           kFactored ? matmul(matrix, transpose(matrix)) : matrix,
                           diagonal_offsets(x.shape()[-1]) == 0);
    return centred(cholesky(cov), where(there, where(there, x, 0.0) - loc(law), 0.0),
                   sum(there, -1));
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    const Expr z = noise.shaped(noise.shape() + event_shape(law)).normal();
    return loc(law) + on_vectors(matmul, factor(law), z);
  }
  Expr mean(const Law& law) const override { return loc(law); }
  Expr variance(const Law& law) const override {
    const Expr& matrix = parameter(law, 1);
    return kFactored ? sum(matrix * matrix, -1) : diagonal(matrix);
  }

 private:
  static Expr centred(const Expr& lower, const Expr& residual, const Expr& entries) {
    const Expr z = on_vectors(solve_lower, lower, residual);
    return -0.5 * sum(z * z, -1) - (log_determinant(lower) + entries * kLogSqrt2Pi);
  }

  /// `operation(matrix, v)` for each vector v. One matrix takes them all as its columns.
  static Expr on_vectors(Expr (*operation)(const Expr&, const Expr&), const Expr& matrix,
                         const Expr& vectors) {
    if (matrix.shape().rank() > 2) return column(operation(matrix, unsqueeze(vectors)), 0);
    const auto count = static_cast<std::int64_t>(leading(vectors.shape(), 1).size());
    const Expr columns = transpose(vectors.reshaped({count, vectors.shape()[-1]}));
    return transpose(operation(matrix, columns)).reshaped(vectors.shape());
  }

  Expr loc(const Law& law) const {
    const Expr& given = parameter(law, 0);
    const Shape event = event_shape(law);
    if (given.shape().rank() == 0) return broadcast_to(given, event);
    if (given.shape()[-1] != event[0]) {
      fail(Cause::Data, "a loc of shape ", given.shape(), " does not fit a matrix of shape ",
           parameter(law, 1).shape());
    }
    return given;
  }
  Expr factor(const Law& law) const {
    return kFactored ? parameter(law, 1) : cholesky(parameter(law, 1));
  }
};

/// Lewandowski, Kurowicka and Joe (2009). The density is over the entries below the diagonal.
class LkjCholeskyFamily final : public ArrayFamily {
 public:
  LkjCholeskyFamily()
      : ArrayFamily({"LKJCholesky", "dimension, concentration",
                     "concentration must be positive and finite"},
                    {0, 0}) {}

  Shape event_shape(const Law& law) const override { return {size(law), size(law)}; }
  Support support(const Law&) const override { return {Kind::CorrelationFactor, -1.0, 1.0}; }
  Expr valid(const Law& law) const override { return is_positive(parameter(law, 1)); }
  Expr log_prob(const Law& law, const Expr& x) const override {
    const Expr rows = Array::range(size(law));
    const Expr df = unsqueeze(degrees(law));
    const Expr volumes = 0.5 * kLogPi * rows + gammaln(0.5 * (df - rows)) - gammaln(0.5 * df);
    const Expr powers = (rows > 0) * (df - rows - 2.0);
    return unless(!contains(support(law), x, 2),
                  sum(powers * log(diagonal(x)), -1) - sum(volumes, -1));
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    const Expr factor = bartlett_factor(noise, degrees(law), size(law));
    return factor / unsqueeze(sqrt(sum(factor * factor, -1)));
  }
  Expr mean(const Law& law) const override {
    const Expr half = 0.5 * unsqueeze(degrees(law));
    const Expr diagonal =
        exp(log_rising(half - 0.5 * Expr(Array::range(size(law))), 0.5) - log_rising(half, 0.5));
    return where(diagonal_offsets(size(law)) == 0, unsqueeze(diagonal), 0.0);
  }
  Expr variance(const Law& law) const override {
    const Expr df = unsqueeze(unsqueeze(degrees(law)));
    const Expr offsets = diagonal_offsets(size(law));
    const Expr diagonal = 1.0 - Array::range(size(law)) / df - square(mean(law));
    return where(offsets == 0, diagonal, (offsets < 0) / df);
  }

 private:
  std::int64_t size(const Law& law) const {
    const double dimension = parameter(law, 0).item();
    if (!is_count(dimension - 1) || dimension > 0x1p15) {
      fail(Cause::Data, "the dimension of LKJCholesky must be a whole number from 1 to 32768, not ",
           dimension);
    }
    return static_cast<std::int64_t>(dimension);
  }
  /// Of the Wishart law whose correlation matrix this is.
  Expr degrees(const Law& law) const { return 2.0 * parameter(law, 1) + (size(law) - 1); }
};

class WishartFamily final : public ArrayFamily {
 public:
  WishartFamily()
      : ArrayFamily({"Wishart", "df, scale",
                     "df must be finite and above the dimension less 1, and scale symmetric and "
                     "positive definite"},
                    {0, 2}) {}

  Shape event_shape(const Law& law) const override { return {size(law), size(law)}; }
  Support support(const Law&) const override { return {Kind::PositiveDefinite}; }
  Expr valid(const Law& law) const override {
    return is_positive(parameter(law, 0) - (size(law) - 1)) &&
           contains(support(law), parameter(law, 1), 2);
  }
  Expr log_prob(const Law& law, const Expr& x) const override {
    const Expr& df = parameter(law, 0);
    const auto d = static_cast<double>(size(law));
    const Expr scale = cholesky(parameter(law, 1));
    const Expr factor = cholesky(x);
    const Expr gammas = sum(gammaln(0.5 * (unsqueeze(df) - Array::range(size(law)))), -1);
    const Expr constant =
        df * (0.5 * d * kLog2 + log_determinant(scale)) + 0.25 * d * (d - 1) * kLogPi + gammas;
    const Expr trace = sum_matrix(square(solve_lower(scale, factor)));
    return unless(!contains(support(law), x, 2),
                  (df - (d + 1)) * log_determinant(factor) - 0.5 * trace - constant);
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    const Expr factor =
        matmul(cholesky(parameter(law, 1)), bartlett_factor(noise, parameter(law, 0), size(law)));
    return matmul(factor, transpose(factor));
  }
  Expr mean(const Law& law) const override {
    return unsqueeze(unsqueeze(parameter(law, 0))) * parameter(law, 1);
  }
  Expr variance(const Law& law) const override {
    const Expr& scale = parameter(law, 1);
    const Expr spreads = unsqueeze(diagonal(scale));
    return unsqueeze(unsqueeze(parameter(law, 0))) * (scale * scale + spreads * transpose(spreads));
  }

 private:
  std::int64_t size(const Law& law) const { return parameter(law, 1).shape()[-1]; }
};

}  // namespace

const std::shared_ptr<const Family>& dirichlet_family() { return family_of<DirichletFamily>(); }
const std::shared_ptr<const Family>& multinomial_family() { return family_of<MultinomialFamily>(); }
const std::shared_ptr<const Family>& multivariate_normal_family() {
  return family_of<MultivariateNormalFamily<false>>();
}
const std::shared_ptr<const Family>& multivariate_normal_tril_family() {
  return family_of<MultivariateNormalFamily<true>>();
}
const std::shared_ptr<const Family>& lkj_cholesky_family() {
  return family_of<LkjCholeskyFamily>();
}
const std::shared_ptr<const Family>& wishart_family() { return family_of<WishartFamily>(); }

}  // namespace worldfork

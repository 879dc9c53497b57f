// The integral over probabilities uses the tanh-sinh rule (Takahasi and Mori 1974) at a fixed step,
// so that it records and differentiates like any other formula.
#include "dist/moments.hpp"

#include "dist/support.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/formula.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {
namespace {

/// Points and their weights. The first axis runs over the points, and the rest over the batch.
struct Rule {
  Expr points;
  Expr weights;

  Expr mean() const { return sum(weights * points, 0); }
};

Expr counter(std::size_t count, const Law& law) {
  const Expr numbers = Array::range(count);
  return numbers.reshaped(numbers.shape() + ones(law.batch_shape().rank()));
}

Rule continuous_rule(const Law& law) {
  constexpr double kStep = 1.0 / 64;
  constexpr std::size_t kSteps = 320;  // out to a tail probability of 1e-101
  const Expr t = (counter(kSteps, law) + 0.5) * kStep;
  const Expr odds = formula::kPi * sinh(t);
  const Expr weights = kStep * formula::kPi * cosh(t) * expit(odds) * expit(-odds);
  return {concatenate(std::array{law.tail_quantile(-softplus(odds), Tail::Lower),
                                 law.tail_quantile(-softplus(odds), Tail::Upper)}),
          concatenate(std::array{weights, weights})};
}

Rule discrete_rule(const Law& law) {
  constexpr double kLogNegligible = -50;
  constexpr double kMostTerms = 1e7;
  const Expr first = law.tail_quantile(kLogNegligible, Tail::Lower);
  const Expr spans = law.tail_quantile(kLogNegligible, Tail::Upper) - first;
  double count = 1;
  for (const double span : spans.array().elements()) count = std::fmax(count, span + 1);
  if (count * static_cast<double>(spans.size()) > kMostTerms) {
    fail(Cause::Limit, "the moments of ", law, " would take more than ", kMostTerms, " terms");
  }
  const Expr points = first + counter(static_cast<std::size_t>(count), law);
  return {points, exp(law.log_prob(points))};
}

Rule rule(const Law& law) {
  return law.dtype() == DType::Real ? continuous_rule(law) : discrete_rule(law);
}

}  // namespace

Expr numerical_mean(const Law& law) { return rule(law).mean(); }

Expr numerical_variance(const Law& law) {
  const Rule nodes = rule(law);
  return sum(nodes.weights * formula::square(nodes.points - nodes.mean()), 0);
}

}  // namespace worldfork

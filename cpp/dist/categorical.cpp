#include "worldfork/dist/categorical.hpp"

#include <algorithm>
#include <bit>

#include "dist/array_family.hpp"
#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/discrete.hpp"

namespace worldfork {
namespace {

using namespace formula;

/// A law on 0 to `count` - 1, whose moments follow from its masses.
class Categories : public ArrayFamily {
 public:
  DType dtype(const Law&) const override { return DType::Int; }
  Support support(const Law& law) const override {
    return {Support::Kind::Integer, 0, count(law) - 1};
  }
  Expr log_prob(const Law& law, const Expr& x) const override {
    return unless(!is_count(x) || x >= count(law), log_mass(law, x));
  }
  Expr mean(const Law& law) const override {
    return sum(masses(law) * Array::range(count(law)), -1);
  }
  Expr variance(const Law& law) const override {
    return sum(masses(law) * square(Array::range(count(law)) - unsqueeze(mean(law))), -1);
  }
  Expr log_tail(const Law& law, const Expr& x, Tail tail) const override {
    return count_log_tail<Expr>(x, count(law) - 1, tail, [&](const Expr& k) {
      const Expr p = masses(law);
      return log(
          minimum(tail == Tail::Lower ? pick(cumsum(p, -1), k) : pick(suffix_sums(p), k + 1), 1.0));
    });
  }

 protected:
  using ArrayFamily::ArrayFamily;

  virtual std::int64_t count(const Law& law) const = 0;
  virtual Expr masses(const Law& law) const = 0;
  virtual Expr log_mass(const Law& law, const Expr& k) const = 0;
};

template <bool kLogits>
class CategoricalFamily final : public Categories {
 public:
  CategoricalFamily()
      : Categories(kLogits ? Text{"CategoricalLogits", "logits",
                                  "logits must be finite or -inf, and not all -inf"}
                           : Text{"Categorical", "probs", "probs must be at least 0 and sum to 1"},
                   {1}) {}

  Expr valid(const Law& law) const override {
    if (is_single(law)) return single(law).valid();
    const Expr& x = parameter(law, 0);
    return kLogits ? all(x < kInfinity, -1) && max(x, -1) > -kInfinity : is_simplex(x);
  }
  Expr log_prob(const Law& law, const Expr& x) const override {
    if (is_single(law) && x.is_concrete() && x.size() == 1) return single(law).log_prob(x.item());
    return Categories::log_prob(law, x);
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    if (is_single(law) && noise.rng() && noise.shape().size() == 1) {
      return single(law).draw(*noise.rng());
    }
    const Expr running = cumsum(weights(law), -1);
    const Expr target = noise.uniform() * column(running, count(law) - 1);
    if (count(law) <= kMostCompared) return sum(running < unsqueeze(target), -1);
    // Bisection: the draw is the number of running sums below the target.
    Expr below = 0;
    for (auto step = std::bit_floor<std::uint64_t>(count(law) - 1); step > 0; step /= 2) {
      const Expr probe = minimum(below + step, count(law) - 1);
      below = where(pick(running, probe - 1) < target, probe, below);
    }
    return below;
  }

 private:
  static constexpr std::int64_t kMostCompared = 4;

  static bool is_single(const Law& law) {
    return law.is_concrete() && law.parameters()[0].shape().rank() == 1;
  }
  static CategoryWeights single(const Law& law) {
    return {law.parameters()[0].array().elements(), kLogits};
  }
  Expr weights(const Law& law) const {
    const Expr& x = parameter(law, 0);
    return kLogits ? exp(x - unsqueeze(max(x, -1))) : x;
  }

  std::int64_t count(const Law& law) const override { return parameter(law, 0).shape()[-1]; }
  Expr masses(const Law& law) const override {
    const Expr w = weights(law);
    return w / unsqueeze(sum(w, -1));
  }
  Expr log_mass(const Law& law, const Expr& k) const override {
    const Expr& x = parameter(law, 0);
    return kLogits ? pick(x, k) - logsumexp(x, -1) : log(pick(x, k) / sum(x, -1));
  }
};

class OrderedLogisticFamily final : public Categories {
 public:
  OrderedLogisticFamily()
      : Categories({"OrderedLogistic", "predictor, cutpoints",
                    "predictor must be finite, and cutpoints finite and increasing"},
                   {0, 1}) {}

  Expr valid(const Law& law) const override {
    const Expr& cuts = parameter(law, 1);
    return is_finite(parameter(law, 0)) && (all(is_finite(cuts), -1) && is_increasing(cuts));
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    const Expr latent = Logistic{parameter(law, 0), 1.0}.draw(noise);
    return sum(parameter(law, 1) < unsqueeze(latent), -1);
  }

 private:
  /// The log probability that the latent lies between two cutpoints.
  static Expr between(const Expr& predictor, const Expr& below, const Expr& above) {
    return log1mexp(below - above) - softplus(predictor - above) - softplus(below - predictor);
  }
  Expr lower_cuts(const Law& law) const { return prepend(-kInfinity, parameter(law, 1)); }
  Expr upper_cuts(const Law& law) const { return append(parameter(law, 1), kInfinity); }

  std::int64_t count(const Law& law) const override { return parameter(law, 1).shape()[-1] + 1; }
  Expr masses(const Law& law) const override {
    return exp(between(unsqueeze(parameter(law, 0)), lower_cuts(law), upper_cuts(law)));
  }
  Expr log_mass(const Law& law, const Expr& k) const override {
    return between(parameter(law, 0), pick(lower_cuts(law), k), pick(upper_cuts(law), k));
  }
};

/// The weights on a scale where they can be summed.
struct Scaled {
  explicit Scaled(const CategoryWeights& given)
      : logits(given.logits), shift(logits ? std::ranges::max(given.weights) : 0) {
    for (const double weight : given.weights) total += (*this)(weight);
  }
  double operator()(double weight) const { return logits ? exp(weight - shift) : weight; }

  bool logits;
  double shift;
  double total = 0;
};

}  // namespace

bool CategoryWeights::valid() const {
  if (logits) {
    return std::ranges::all_of(weights, [](double x) { return x < kInfinity; }) &&
           std::ranges::any_of(weights, [](double x) { return x > -kInfinity; });
  }
  return std::ranges::all_of(weights, [](double p) { return p >= 0; }) &&
         abs(Scaled(*this).total - 1) < kRoundingTolerance;
}

double CategoryWeights::log_prob(double x) const {
  if (!is_count(x) || x >= static_cast<double>(weights.size())) return -kInfinity;
  const Scaled scaled(*this);
  const double weight = weights[static_cast<std::size_t>(x)];
  return logits ? weight - scaled.shift - log(scaled.total) : log(weight / scaled.total);
}

double CategoryWeights::draw(Rng& rng) const {
  const Scaled scaled(*this);
  const double target = rng.uniform() * scaled.total;
  double running = 0;
  double passed = 0;
  for (const double weight : weights) passed += (running += scaled(weight)) < target ? 1 : 0;
  return passed;
}

const std::shared_ptr<const Family>& categorical_family() {
  return family_of<CategoricalFamily<false>>();
}
const std::shared_ptr<const Family>& categorical_logits_family() {
  return family_of<CategoricalFamily<true>>();
}
const std::shared_ptr<const Family>& ordered_logistic_family() {
  return family_of<OrderedLogisticFamily>();
}

}  // namespace worldfork

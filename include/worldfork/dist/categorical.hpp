// Distributions over categories numbered from 0. The last axis of a parameter runs over them.
#pragma once

#include <array>

#include "worldfork/dist/operand.hpp"

namespace worldfork {

const std::shared_ptr<const Family>& categorical_family();
const std::shared_ptr<const Family>& categorical_logits_family();
const std::shared_ptr<const Family>& ordered_logistic_family();

/// One concrete categorical law, evaluated without allocating.
struct CategoryWeights {
  std::span<const double> weights;
  bool logits;

  bool valid() const;
  double log_prob(double x) const;
  double draw(Rng& rng) const;
};

/// What `Categorical` and `CategoricalLogits` share.
template <class Storage, bool kLogits>
class BasicCategorical : public ThroughLaw<BasicCategorical<Storage, kLogits>,
                                           std::conditional_t<PlainNumbers<Storage>, int, Expr>> {
  using Base = typename BasicCategorical::ThroughLaw;
  static constexpr bool kQuick = std::convertible_to<const Storage&, std::span<const double>>;

 public:
  explicit BasicCategorical(Storage weights) : weights_(std::move(weights)) {}
  template <class Element, std::size_t N>
  explicit BasicCategorical(Element (&&weights)[N]) : weights_(std::to_array(std::move(weights))) {}

  Law law() const {
    return {kLogits ? categorical_logits_family() : categorical_family(),
            expressions(Operand(weights_).value)};
  }

  auto valid() const {
    if constexpr (kQuick) {
      return CategoryWeights{weights_, kLogits}.valid();
    } else {
      return Base::valid();
    }
  }
  auto log_prob(const auto& x) const {
    if constexpr (kQuick && std::convertible_to<decltype(x), double>) {
      return CategoryWeights{weights_, kLogits}.log_prob(x);
    } else {
      return Base::log_prob(x);
    }
  }
  auto draw(auto&& noise) const {
    if constexpr (kQuick && std::same_as<decltype(noise), Rng&>) {
      return CategoryWeights{weights_, kLogits}.draw(noise);
    } else {
      return Base::draw(noise);
    }
  }

 private:
  Storage weights_;
};

/// From probabilities that sum to one: `Categorical{probs}` or `Categorical{{0.2, 0.8}}`.
template <class Storage>
struct Categorical : BasicCategorical<Storage, false> {
  using BasicCategorical<Storage, false>::BasicCategorical;
};
template <class Weights>
Categorical(Weights&&) -> Categorical<Kept<Weights>>;
template <class Element, std::size_t N>
Categorical(Element (&&)[N]) -> Categorical<std::array<Element, N>>;

/// From log probabilities, up to a constant.
template <class Storage>
struct CategoricalLogits : BasicCategorical<Storage, true> {
  using BasicCategorical<Storage, true>::BasicCategorical;
};
template <class Weights>
CategoricalLogits(Weights&&) -> CategoricalLogits<Kept<Weights>>;
template <class Element, std::size_t N>
CategoricalLogits(Element (&&)[N]) -> CategoricalLogits<std::array<Element, N>>;

/// How many of the increasing `cutpoints` lie below `predictor` plus logistic noise.
template <class T, class Storage>
class OrderedLogistic
    : public ThroughLaw<OrderedLogistic<T, Storage>,
                        std::conditional_t<PlainNumbers<Storage>, Whole<T, int>, Expr>> {
 public:
  OrderedLogistic(Parameter<T> predictor, Storage cutpoints)
      : predictor_(std::move(predictor)), cutpoints_(std::move(cutpoints)) {}

  Law law() const {
    return {ordered_logistic_family(), expressions(predictor_, Operand(cutpoints_).value)};
  }

 private:
  Parameter<T> predictor_;
  Storage cutpoints_;
};
template <class Predictor, class Cutpoints>
OrderedLogistic(Predictor, Cutpoints&&)
    -> OrderedLogistic<formula::Real<Predictor>, Kept<Cutpoints>>;

}  // namespace worldfork

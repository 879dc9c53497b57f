// Distributions made from others, and the point mass.
#pragma once

#include <tuple>

#include "worldfork/dist/categorical.hpp"
#include "worldfork/dist/operand.hpp"
#include "worldfork/dist/window.hpp"

namespace worldfork {

const std::shared_ptr<const Family>& delta_family();
const std::shared_ptr<const Family>& truncated_family();
const std::shared_ptr<const Family>& censored_family();
const std::shared_ptr<const Family>& ordered_family();
const std::shared_ptr<const Family>& mixture_family();

/// A part is a distribution, a `Law`, or a range of either.
template <class Part>
void append_laws(std::vector<Law>& laws, const Part& part) {
  if constexpr (std::same_as<Part, Law>) {
    laws.push_back(part);
  } else if constexpr (std::ranges::range<Part>) {
    for (const auto& each : part) append_laws(laws, each);
  } else {
    laws.push_back(part.law());
  }
}

template <class... Parts>
std::vector<Law> laws_of(const Parts&... parts) {
  std::vector<Law> laws;
  (append_laws(laws, parts), ...);
  return laws;
}

/// What a part of a composite draws: a distribution, a `Law`, or a range of either.
template <class Part>
struct ValueOf {
  using Type = typename Part::Value;
};
template <>
struct ValueOf<Law> {
  using Type = Expr;
};
template <std::ranges::range Parts>
struct ValueOf<Parts> : ValueOf<std::ranges::range_value_t<Parts>> {};

/// The value of a composite: its parts' own if its parameters are `kPlain` numbers, else `Expr`.
template <bool kPlain, class... Parts>
using CompositeValue =
    std::conditional_t<kPlain, std::common_type_t<typename ValueOf<Parts>::Type...>, Expr>;

/// A distribution with a formula over numbers. Composites of these need no `Law`, which allocates.
template <class D>
concept PlainScalar = requires { D::kName; } && std::is_arithmetic_v<typename D::Value> &&
                      !requires { D::kImproper; };

/// All the mass at one value.
template <class V>
class Delta : public ThroughLaw<Delta<V>, V> {
 public:
  explicit Delta(std::type_identity_t<V> value) : value_(std::move(value)) {}
  Law law() const { return {delta_family(), expressions(value_)}; }

 private:
  V value_;
};
template <class V>
Delta(V) -> Delta<std::conditional_t<std::is_arithmetic_v<V>, V, Expr>>;

/// `base`, given that it lies from `low` to `high`.
template <class Base, class T>
class Truncated
    : public ThroughLaw<Truncated<Base, T>, CompositeValue<std::same_as<T, double>, Base>> {
 public:
  Truncated(Base base, Parameter<T> low, Parameter<T> high = kInfinity)
      : base_(std::move(base)), low_(std::move(low)), high_(std::move(high)) {}
  Law law() const { return {truncated_family(), expressions(low_, high_), laws_of(base_)}; }

  auto valid() const {
    if constexpr (kQuick) {
      return window().can_truncate();
    } else {
      return Erased::valid();
    }
  }
  auto log_prob(const auto& x) const {
    if constexpr (kQuick && std::convertible_to<decltype(x), double>) {
      return window().truncated_log_prob(x);
    } else {
      return Erased::log_prob(x);
    }
  }
  auto draw(auto&& noise) const {
    if constexpr (kQuick && std::same_as<decltype(noise), Rng&> &&
                  requires { base_.tail_quantile(0.0, Tail::Lower); }) {
      const auto bounds = window();
      return formula::clamp(bounds.truncated_quantile(log(noise.uniform()), Tail::Lower),
                            bounds.low, bounds.high);
    } else {
      return Erased::draw(noise);
    }
  }

 private:
  using Erased = typename Truncated::ThroughLaw;
  static constexpr bool kQuick = PlainScalar<Base> && std::same_as<T, double>;
  formula::Window<Base, double> window() const {
    return {base_, std::integral<typename Base::Value>, low_, high_};
  }

  Base base_;
  Parameter<T> low_, high_;
};
template <class Base, class... Bounds>
Truncated(Base, Bounds...) -> Truncated<Base, formula::Real<Bounds...>>;

/// `base`, with values beyond `low` or `high` reported as that bound.
template <class Base, class T>
class Censored
    : public ThroughLaw<Censored<Base, T>, CompositeValue<std::same_as<T, double>, Base>> {
 public:
  Censored(Base base, Parameter<T> low, Parameter<T> high = kInfinity)
      : base_(std::move(base)), low_(std::move(low)), high_(std::move(high)) {}
  Law law() const { return {censored_family(), expressions(low_, high_), laws_of(base_)}; }

  auto valid() const {
    if constexpr (kQuick) {
      return window().can_censor(low_, high_);
    } else {
      return Erased::valid();
    }
  }
  auto log_prob(const auto& x) const {
    if constexpr (kQuick && std::convertible_to<decltype(x), double>) {
      return window().censored_log_prob(x);
    } else {
      return Erased::log_prob(x);
    }
  }
  auto draw(auto&& noise) const {
    if constexpr (kQuick && std::same_as<decltype(noise), Rng&>) {
      const auto bounds = window();
      return formula::clamp(base_.draw(noise), bounds.low, bounds.high);
    } else {
      return Erased::draw(noise);
    }
  }

 private:
  using Erased = typename Censored::ThroughLaw;
  static constexpr bool kQuick = PlainScalar<Base> && std::same_as<T, double>;
  formula::Window<Base, double> window() const {
    return {base_, std::integral<typename Base::Value>, low_, high_};
  }

  Base base_;
  Parameter<T> low_, high_;
};
template <class Base, class... Bounds>
Censored(Base, Bounds...) -> Censored<Base, formula::Real<Bounds...>>;

/// `length` draws from `base`, sorted. With no length, the last axis of the site's shape or of
/// `base`'s parameters gives it. If those parameters differ along that axis, the density is not
/// normalised and there are no draws.
struct Ordered : ArrayValued {
  explicit Ordered(const auto& base, std::int64_t length = 0)
      : ArrayValued({ordered_family(), expressions(length), laws_of(base)}) {}
};

/// `Mixture{weights, a, b}`, or `Mixture{weights, components}` for a range of distributions or for
/// one distribution whose last batch axis runs over the components.
template <class Storage, class... Components>
class Mixture : public ThroughLaw<Mixture<Storage, Components...>,
                                  CompositeValue<PlainNumbers<Storage>, Components...>> {
 public:
  Mixture(std::type_identity_t<Storage> weights, Components... components)
      : weights_(std::move(weights)), components_(std::move(components)...) {}
  Law law() const {
    return {mixture_family(), expressions(Operand(weights_).value),
            std::apply(laws_of<Components...>, components_)};
  }

  auto valid() const {
    if constexpr (kQuick) {
      if (std::size(weights_) == sizeof...(Components)) {
        return CategoryWeights{weights_, false}.valid() &&
               std::apply([](const auto&... each) { return (each.valid() && ...); }, components_);
      }
    }
    return Erased::valid();
  }
  auto log_prob(const auto& x) const {
    if constexpr (kQuick && std::convertible_to<decltype(x), double>) {
      if (std::size(weights_) == sizeof...(Components)) {
        double total = -kInfinity;
        for_each([&](double k, const auto& part) {
          total = logaddexp(total, CategoryWeights{weights_, false}.log_prob(k) +
                                       part.log_prob(static_cast<double>(x)));
        });
        return total;
      }
    }
    return Erased::log_prob(x);
  }
  auto draw(auto&& noise) const {
    if constexpr (kQuick && std::same_as<decltype(noise), Rng&>) {
      if (std::size(weights_) == sizeof...(Components)) {
        const double chosen = CategoryWeights{weights_, false}.draw(noise);
        double value = 0;  // every component is drawn, as by the law
        for_each([&](double k, const auto& part) {
          value = where(k == chosen, part.draw(noise), value);
        });
        return value;
      }
    }
    return Erased::draw(noise);
  }

 private:
  using Erased = typename Mixture::ThroughLaw;
  /// Whole numbers beside real ones are atoms, which only the law accounts for.
  static constexpr bool kQuick = std::convertible_to<const Storage&, std::span<const double>> &&
                                 (PlainScalar<Components> && ...) &&
                                 ((std::integral<typename ValueOf<Components>::Type> && ...) ||
                                  (std::floating_point<typename ValueOf<Components>::Type> && ...));

  void for_each(const auto& visit) const {
    double k = 0;
    std::apply([&](const auto&... each) { (visit(k++, each), ...); }, components_);
  }

  Storage weights_;
  std::tuple<Components...> components_;
};
template <class Weights, class... Components>
Mixture(Weights&&, Components&&...) -> Mixture<Kept<Weights>, Kept<Components>...>;

}  // namespace worldfork

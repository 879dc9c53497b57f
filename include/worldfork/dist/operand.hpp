// What distributions with array parameters or with parts share.
#pragma once

#include <initializer_list>
#include <ranges>
#include <span>
#include <vector>

#include "worldfork/dist/scalar.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork {

/// An array parameter: a number, an `Array`, an `Expr`, or nested braces or ranges of those.
struct Operand {
  template <std::convertible_to<Expr> Value>
  Operand(const Value& given) : value(given) {}
  Operand(std::initializer_list<Operand> rows) : value(stacked(rows)) {}
  template <std::ranges::range Rows>
  Operand(const Rows& rows) : value(stacked(rows)) {}

  Expr value;

 private:
  template <class Rows>
  static Expr stacked(const Rows& rows) {
    if constexpr (std::convertible_to<const Rows&, std::span<const double>>) {
      return Array(rows);
    } else {
      std::vector<Expr> pieces;
      pieces.reserve(std::ranges::distance(rows));
      for (const auto& row : rows) pieces.push_back(Operand(row).value);
      return stack(pieces);
    }
  }
};

/// How a distribution keeps a constructor argument. A named container is viewed, so that the
/// distribution stays trivially destructible; it must outlive the distribution.
template <class Argument>
struct Keeping {
  using Type = std::remove_cvref_t<Argument>;
};
template <std::ranges::contiguous_range Container>
struct Keeping<Container&> {
  using Type = std::span<const std::ranges::range_value_t<Container>>;
};
template <class Argument>
using Kept = typename Keeping<Argument>::Type;

/// A range that holds numbers, not `Expr`s.
template <class Storage>
concept PlainNumbers = std::is_arithmetic_v<std::ranges::range_value_t<Storage>>;

/// The methods of a scalar distribution, for a `Derived` that defines only `law()`.
template <class Derived, class ValueType>
class ThroughLaw {
  using T = std::conditional_t<std::is_arithmetic_v<ValueType>, double, Expr>;

 public:
  using Value = ValueType;

  Support support() const { return erased().support(); }
  auto valid() const { return unwrap(erased().valid()) != 0.0; }
  T draw(Rng& rng) const {
    const Law law = erased();
    return unwrap(law.draw(Noise(rng, law.batch_shape())));
  }
  Expr draw(const Noise& noise) const { return erased().draw(noise); }
  T mean() const { return unwrap(erased().mean()); }
  T variance() const { return unwrap(erased().variance()); }

  template <class X>
  formula::Real<T, X> log_prob(const X& x) const {
    return unwrap<formula::Real<T, X>>(erased().log_prob(Operand(x).value));
  }
  template <class X>
  formula::Real<T, X> cdf(const X& x) const {
    return unwrap<formula::Real<T, X>>(erased().cdf(Operand(x).value));
  }
  template <class X>
  formula::Real<T, X> quantile(const X& p) const {
    return unwrap<formula::Real<T, X>>(erased().quantile(Operand(p).value));
  }

 private:
  ThroughLaw() = default;
  friend Derived;

  Law erased() const { return static_cast<const Derived&>(*this).law(); }
  template <class Result = T>
  static Result unwrap(const Expr& x) {
    if constexpr (std::same_as<Result, double>) {
      return x.item();
    } else {
      return x;
    }
  }
};

/// A distribution whose values are arrays. A model receives them as `Expr`.
class ArrayValued : public ThroughLaw<ArrayValued, Expr> {
 public:
  explicit ArrayValued(Law law) : law_(std::move(law)) {}
  const Law& law() const { return law_; }

 private:
  Law law_;
};

}  // namespace worldfork

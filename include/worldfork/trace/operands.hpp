// What the sites of a C++ model take: distributions and values.
#pragma once

#include <concepts>
#include <ranges>
#include <type_traits>
#include <vector>

#include "worldfork/dist/law.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork {

/// What a site takes: a `Law`, or anything that gives one.
template <class D>
concept Distribution = std::same_as<D, Law> || requires(const D& d) {
  { d.law() } -> std::convertible_to<Law>;
};

/// One that draws a number from parameters that are numbers.
template <class D>
concept NumberDistribution = Distribution<D> && std::is_arithmetic_v<typename D::Value>;

/// One of those that needs no `Law` to draw and score.
template <class D>
concept InlineDistribution = NumberDistribution<D> && requires(const D& d, Rng& rng) {
  { d.valid() } -> std::convertible_to<bool>;
  { d.log_prob(0.0) } -> std::convertible_to<double>;
  { d.draw(rng) } -> std::convertible_to<double>;
};

/// A number, an array, or a range of numbers such as a `std::vector<double>`.
template <class V>
concept SiteValue =
    std::convertible_to<V, Expr> || (std::ranges::input_range<const V> &&
                                     std::is_arithmetic_v<std::ranges::range_value_t<const V>>);

template <class T>
constexpr DType dtype_of() {
  return std::same_as<T, bool> ? DType::Bool : std::integral<T> ? DType::Int : DType::Real;
}

template <class D>
Law law_of(const D& d) {
  if constexpr (std::same_as<D, Law>) {
    return d;
  } else {
    return d.law();
  }
}

template <class V>
Expr expr_of(const V& value) {
  if constexpr (std::convertible_to<V, Expr>) {
    return value;
  } else {
    const std::vector<double> elements(std::ranges::begin(value), std::ranges::end(value));
    return Array(elements).as(dtype_of<std::ranges::range_value_t<const V>>());
  }
}

}  // namespace worldfork

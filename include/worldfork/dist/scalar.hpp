// What scalar distributions share. Each is an aggregate template over `double` or `Expr`, with
//   Value, kRequirement, support(), valid(), log_prob(x), draw(noise)
// and, where they are defined, mean(), variance(), log_tail(x, tail) and tail_quantile(log_p,
// tail). `draw` takes an `Rng` for `double` and a `Noise` for `Expr`. It gives a `double` or an
// `Expr`; `Value` is the type in which a model receives it.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "worldfork/dist/formula.hpp"
#include "worldfork/dist/law.hpp"

namespace worldfork {

/// A `double` that braces initialise from any number without a narrowing error.
struct Number {
  template <class Arithmetic>
    requires std::is_arithmetic_v<Arithmetic>
  constexpr Number(Arithmetic number) : value(static_cast<double>(number)) {}
  constexpr operator double() const { return value; }

  double value;
};

template <class T>
using Parameter = std::conditional_t<std::same_as<T, double>, Number, Expr>;
template <class T, class Integer = std::int64_t>
using Whole = std::conditional_t<std::same_as<T, double>, Integer, Expr>;

/// Defined in scalar_family.hpp, and built into the library for its own distributions.
template <template <class> class Distribution>
const std::shared_ptr<const Family>& scalar_family();

template <class... Values>
std::vector<Expr> expressions(const Values&... values) {
  std::vector<Expr> result;
  result.reserve(sizeof...(values));
  (result.emplace_back(values), ...);
  return result;
}

namespace formula {

template <class Distribution, class T>
T quantile(const Distribution& d, const T& p) {
  if constexpr (requires { d.tail_quantile(p, Tail::Lower); }) {
    return where(is_probability(p), d.tail_quantile(log(p), Tail::Lower), kNaN);
  } else if constexpr (std::same_as<T, double>) {
    return d.law().quantile(p).item();
  } else {
    return d.law().quantile(p);
  }
}

}  // namespace formula
}  // namespace worldfork

// NOLINTBEGIN(bugprone-macro-parentheses)

/// Inside a distribution, after its parameters: its names, `law`, `cdf`, `quantile`, and the
/// overloads that take an `Expr` although the parameters are numbers.
#define WORLDFORK_SCALAR_MEMBERS(Name, ...)                                                 \
  static constexpr std::string_view kName = #Name, kParameterNames = #__VA_ARGS__;          \
  static constexpr std::size_t kArity = std::tuple_size_v<decltype(std::tie(__VA_ARGS__))>; \
  Law law() const { return {scalar_family<Name>(), expressions(__VA_ARGS__)}; }             \
  T cdf(const T& x) const { return exp(log_tail(x, Tail::Lower)); }                         \
  T quantile(const T& p) const { return formula::quantile(*this, p); }                      \
  Expr log_prob(const std::same_as<Expr> auto& x) const { return law().log_prob(x); }       \
  Expr cdf(const std::same_as<Expr> auto& x) const { return law().cdf(x); }                 \
  Expr quantile(const std::same_as<Expr> auto& p) const { return law().quantile(p); }

/// After a distribution: braces deduce `Expr` if any argument is one, otherwise `double`.
#define WORLDFORK_SCALAR_DEDUCTION(Name) \
  template <class... Arguments>          \
  Name(Arguments...)->Name<formula::Real<Arguments...>>

// NOLINTEND(bugprone-macro-parentheses)

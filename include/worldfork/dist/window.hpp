// The formulas of Truncated and Censored, for a `Law` and `Expr`s or for a scalar distribution and
// numbers. They work with the logarithms of the base's tails, so they stay accurate where the
// probabilities underflow.
#pragma once

#include "worldfork/dist/formula.hpp"

namespace worldfork::formula {

std::optional<bool> settled(std::same_as<bool> auto condition) { return condition; }

/// A scalar distribution and two bounds, both included.
template <class Base, class T>
struct Window {
  Window(const Base& inner, bool whole, const T& from, const T& to)
      : base(inner),
        discrete(whole),
        low(whole ? ceil(from) : from),
        high(whole ? floor(to) : to) {}

  const Base& base;
  bool discrete;
  T low;
  T high;

  bool has_low() const { return settled(low > -kInfinity) != false; }
  bool has_high() const { return settled(high < kInfinity) != false; }
  auto excludes(const T& x) const {
    return !has_high() ? x < low : !has_low() ? x > high : x < low || x > high;
  }
  /// The point whose lower tail is the probability of less than `x`.
  T before(const T& x) const { return discrete ? x - 1.0 : x; }

  /// log P(`from` < X <= `to`), by whichever tail is smaller there.
  T log_between(const T& from, const T& to) const {
    if (settled(to < kInfinity) == false) {
      // As in a count that cannot be zero: one term is far cheaper than a tail.
      if (const Expr& point = from;
          discrete && settled(point > -kInfinity && point == base.support().low) == true)
        return log1mexp(base.log_prob(from));
      return base.log_tail(from, Tail::Upper);
    }
    if (settled(from > -kInfinity) == false) return base.log_tail(to, Tail::Lower);
    const auto difference = [](const T& whole, const T& part) {
      return where(part >= whole, -kInfinity, whole + log1mexp(part - whole));
    };
    const T below = base.log_tail(from, Tail::Lower);
    return choose(
        below < -kLog2, [&] { return difference(base.log_tail(to, Tail::Lower), below); },
        [&] {
          return difference(base.log_tail(from, Tail::Upper), base.log_tail(to, Tail::Upper));
        });
  }
  T log_mass() const { return log_between(before(low), high); }

  auto can_truncate() const {
    const auto ordered = base.valid() && before(low) < high;
    return ordered && log_mass() > -kInfinity;
  }
  T truncated_log_prob(const T& x) const {
    return unless(excludes(x), base.log_prob(x) - log_mass());
  }
  /// Rounding may put it just outside the bounds.
  T truncated_quantile(const T& log_p, Tail tail) const {
    const T mass = log_mass();
    const auto base_tail = [&](Tail side, const T& bound) {
      const T inside = as_tail(log_p, tail, side) + mass;
      return minimum(logaddexp(base.log_tail(bound, side), inside), 0.0);
    };
    const T lower = base_tail(Tail::Lower, before(low));
    const T upper = base_tail(Tail::Upper, high);
    // An element that one search does not serve gets NaN there, which costs nothing.
    const auto invert = [&](const auto& wanted, const T& target, Tail side) {
      return base.tail_quantile(where(wanted, target, kNaN), side);
    };
    const auto in_lower = lower < upper;
    return choose(
        in_lower, [&] { return invert(in_lower, lower, Tail::Lower); },
        [&] { return invert(!in_lower, upper, Tail::Upper); });
  }

  /// `from` and `to` are the bounds as they were given.
  auto can_censor(const T& from, const T& to) const {
    const auto ordered = base.valid() && low < high;
    return discrete ? ordered && (low == from && high == to) : ordered;
  }
  T censored_log_prob(const T& x) const {
    // A tail is taken at its bound, which many rows may share.
    const auto at_bound = [&](bool bounded, const T& bound, const T& point, Tail tail,
                              const T& otherwise) -> T {
      if (!bounded) return otherwise;
      return choose(
          x == bound, [&] { return base.log_tail(point, tail); }, [&] { return otherwise; });
    };
    const T up_to_high = at_bound(has_low(), low, low, Tail::Lower, base.log_prob(x));
    return unless(excludes(x), at_bound(has_high(), high, before(high), Tail::Upper, up_to_high));
  }
};

}  // namespace worldfork::formula

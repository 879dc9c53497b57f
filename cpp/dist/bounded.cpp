// Truncated and Censored. Both work with the logarithms of the base law's tails, so they stay
// accurate where the probabilities underflow.
#include "dist/array_family.hpp"
#include "dist/moments.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/composite.hpp"

namespace worldfork {
namespace {

using namespace formula;

/// A scalar law and two bounds, both included.
class Window {
 public:
  explicit Window(const Law& law)
      : base(law.parts()[0]),
        discrete(base.dtype() != DType::Real),
        low(discrete ? ceil(law.parameters()[0]) : law.parameters()[0]),
        high(discrete ? floor(law.parameters()[1]) : law.parameters()[1]) {}

  const Law& base;
  bool discrete;
  Expr low;
  Expr high;

  bool has_low() const { return settled(low > -kInfinity) != false; }
  bool has_high() const { return settled(high < kInfinity) != false; }
  Expr excludes(const Expr& x) const {
    return !has_high() ? x < low : !has_low() ? x > high : x < low || x > high;
  }
  Expr clamped(const Expr& x) const { return lowest(highest(x, low), high); }
  /// The point whose lower tail is the probability of less than `x`.
  Expr before(const Expr& x) const { return discrete ? x - 1.0 : x; }

  /// log P(`from` < X <= `to`), by whichever tail is smaller there.
  Expr log_between(const Expr& from, const Expr& to) const {
    if (settled(to < kInfinity) == false) {
      // As in a count that cannot be zero: one term is far cheaper than a tail.
      if (discrete && settled(from > -kInfinity && from == base.support().low) == true)
        return log1mexp(base.log_prob(from));
      return base.log_tail(from, Tail::Upper);
    }
    if (settled(from > -kInfinity) == false) return base.log_tail(to, Tail::Lower);
    const auto difference = [](const Expr& whole, const Expr& part) {
      return where(part >= whole, -kInfinity, whole + log1mexp(part - whole));
    };
    const Expr below = base.log_tail(from, Tail::Lower);
    return choose(
        below < -kLog2, [&] { return difference(base.log_tail(to, Tail::Lower), below); },
        [&] {
          return difference(base.log_tail(from, Tail::Upper), base.log_tail(to, Tail::Upper));
        });
  }
  Expr log_mass() const { return log_between(before(low), high); }
};

class Bounded : public ArrayFamily {
 public:
  Shape batch_shape(const Law& law) const override {
    const Law& base = law.parts()[0];
    const Support::Kind kind = base.support().kind;
    if (base.event_shape().rank() > 0 ||
        (kind != Support::Kind::Real && kind != Support::Kind::Integer)) {
      fail(Cause::Data, name(),
           " needs a scalar distribution, continuous or of whole numbers, not ", base);
    }
    return joined(ArrayFamily::batch_shape(law), base.batch_shape());
  }
  DType dtype(const Law& law) const override { return law.parts()[0].dtype(); }
  Support support(const Law& law) const override {
    const Window window(law);
    const Support base = window.base.support();
    return {base.kind, highest(base.low, window.low), lowest(base.high, window.high)};
  }

 protected:
  explicit Bounded(const Text& text) : ArrayFamily(text, {0, 0}) {}
};

class TruncatedFamily final : public Bounded {
 public:
  TruncatedFamily()
      : Bounded({"Truncated", "low, high",
                 "the base distribution must be valid and have some mass from low to high"}) {}

  Expr valid(const Law& law) const override {
    const Window window(law);
    const Expr ordered = window.base.valid() && window.before(window.low) < window.high;
    return ordered && window.log_mass() > -kInfinity;
  }
  Expr log_prob(const Law& law, const Expr& x) const override {
    const Window window(law);
    return unless(window.excludes(x), window.base.log_prob(x) - window.log_mass());
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    return tail_quantile(law, log(noise.uniform()), Tail::Lower);
  }
  Expr mean(const Law& law) const override {
    return unless_heavy(law, law.parts()[0].mean(), numerical_mean(law), true);
  }
  Expr variance(const Law& law) const override {
    return unless_heavy(law, law.parts()[0].variance(), numerical_variance(law), false);
  }
  Expr log_tail(const Law& law, const Expr& x, Tail tail) const override {
    const Window window(law);
    const Expr from = window.before(window.low);
    const Expr split = clamp(x, from, window.high);
    const Expr part = tail == Tail::Lower ? window.log_between(from, split)
                                          : window.log_between(split, window.high);
    return minimum(part - window.log_mass(), 0.0);
  }
  Expr tail_quantile(const Law& law, const Expr& log_p, Tail tail) const override {
    const Window window(law);
    const Expr log_mass = window.log_mass();
    const auto base_tail = [&](Tail side, const Expr& bound) {
      const Expr inside = as_tail(log_p, tail, side) + log_mass;
      return minimum(logaddexp(window.base.log_tail(bound, side), inside), 0.0);
    };
    const Expr lower = base_tail(Tail::Lower, window.before(window.low));
    const Expr upper = base_tail(Tail::Upper, window.high);
    // An element that one search does not serve gets NaN there, which costs nothing.
    const auto invert = [&](const Expr& wanted, const Expr& target, Tail side) {
      return window.base.tail_quantile(where(wanted, target, kNaN), side);
    };
    const Expr in_lower = lower < upper;
    return window.clamped(choose(
        in_lower, [&] { return invert(in_lower, lower, Tail::Lower); },
        [&] { return invert(!in_lower, upper, Tail::Upper); }));
  }

 private:
  /// A moment that the base law lacks is also lacking if a tail is left.
  Expr unless_heavy(const Law& law, const Expr& of_base, const Expr& moment, bool odd) const {
    const Support bounds = support(law);
    const Expr limit = where(bounds.high == kInfinity, kInfinity, 0.0) +
                       where(bounds.low == -kInfinity, odd ? -kInfinity : kInfinity, 0.0);
    return where(is_finite(of_base) || limit == 0.0, moment, limit);
  }
};

class CensoredFamily final : public Bounded {
 public:
  CensoredFamily()
      : Bounded({"Censored", "low, high",
                 "the base distribution must be valid, and low less than high (whole numbers if "
                 "it is discrete)"}) {}

  Support support(const Law& law) const override {
    const Window window(law);
    const Support base = window.base.support();
    return {window.discrete ? base.kind : Support::Kind::Mixed, window.clamped(base.low),
            window.clamped(base.high)};
  }
  Expr valid(const Law& law) const override {
    const Window window(law);
    Expr ordered = window.base.valid() && window.low < window.high;
    if (!window.discrete) return ordered;
    return ordered && (window.low == parameter(law, 0) && window.high == parameter(law, 1));
  }
  Expr log_prob(const Law& law, const Expr& x) const override {
    const Window window(law);
    // A tail is taken at its bound, which many rows may share.
    const auto at_bound = [&](bool bounded, const Expr& bound, const Expr& point, Tail tail,
                              const Expr& otherwise) {
      if (!bounded) return otherwise;
      return choose(
          x == bound, [&] { return window.base.log_tail(point, tail); }, [&] { return otherwise; });
    };
    const Expr up_to_high =
        at_bound(window.has_low(), window.low, window.low, Tail::Lower, window.base.log_prob(x));
    return unless(window.excludes(x),
                  at_bound(window.has_high(), window.high, window.before(window.high), Tail::Upper,
                           up_to_high));
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    const Window window(law);
    return window.clamped(window.base.draw(noise));
  }
  Expr mean(const Law& law) const override {
    return blend(law, [](const Expr& bound) { return bound; }, inside(law).mean());
  }
  Expr variance(const Law& law) const override {
    const Expr centre = mean(law);
    const Law middle = inside(law);
    return blend(
        law, [&](const Expr& bound) { return square(bound - centre); },
        middle.variance() + square(middle.mean() - centre));
  }
  Expr log_tail(const Law& law, const Expr& x, Tail tail) const override {
    const Window window(law);
    const bool lower = tail == Tail::Lower;
    return where(x < window.low, lower ? -kInfinity : 0.0,
                 where(x >= window.high, lower ? 0.0 : -kInfinity, window.base.log_tail(x, tail)));
  }
  Expr tail_quantile(const Law& law, const Expr& log_p, Tail tail) const override {
    const Window window(law);
    return window.clamped(window.base.tail_quantile(log_p, tail));
  }

 private:
  static Law inside(const Law& law) { return {truncated_family(), law.parameters(), law.parts()}; }

  /// The expectation of a function, from its values at the bounds and its expectation inside.
  static Expr blend(const Law& law, const auto& at_bound, const Expr& within) {
    const Window window(law);
    const auto share = [](const Expr& log_weight, const Expr& value) {
      return where(log_weight > -kInfinity, exp(log_weight) * value, 0.0);
    };
    return share(window.base.log_tail(window.before(window.low), Tail::Lower),
                 at_bound(window.low)) +
           share(window.log_mass(), within) +
           share(window.base.log_tail(window.high, Tail::Upper), at_bound(window.high));
  }
};

}  // namespace

const std::shared_ptr<const Family>& truncated_family() { return family_of<TruncatedFamily>(); }
const std::shared_ptr<const Family>& censored_family() { return family_of<CensoredFamily>(); }

}  // namespace worldfork

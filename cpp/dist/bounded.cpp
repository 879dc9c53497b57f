// Truncated and Censored as families.
#include <optional>

#include "dist/array_family.hpp"
#include "dist/moments.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/composite.hpp"
#include "worldfork/dist/continuous.hpp"

namespace worldfork {
namespace {

using namespace formula;

struct LawWindow : formula::Window<Law, Expr> {
  explicit LawWindow(const Law& law)
      : formula::Window<Law, Expr>(law.parts()[0], law.parts()[0].dtype() != DType::Real,
                                   law.parameters()[0], law.parameters()[1]) {}
  Expr clamped(const Expr& x) const { return lowest(highest(x, low), high); }
};

/// A stretch of a normal law, standardised, and mirrored where that puts it in the lower tail. It
/// then needs half the tails of another law's, and no search.
class NormalStretch {
 public:
  /// Of a truncated normal law that is being recorded.
  static std::optional<NormalStretch> of(const Law& law, bool recorded_noise = false) {
    const Law& base = law.parts()[0];
    if ((law.is_concrete() && !recorded_noise) || base.family() != scalar_family<Normal>())
      return {};
    return NormalStretch(base, law.parameters()[0], law.parameters()[1]);
  }

  NormalStretch(const Law& normal, const Expr& from, const Expr& to)
      : loc_(normal.parameters()[0]), scale_(normal.parameters()[1]) {
    const auto low = [&] { return (from - loc_) / scale_; };
    const auto high = [&] { return (to - loc_) / scale_; };
    const bool has_low = settled(from > -kInfinity) != false;
    const bool has_high = settled(to < kInfinity) != false;
    mirrored_ = has_low && has_high ? from > loc_ : Expr(has_low);
    end_ = choose(mirrored_, [&] { return -low(); }, high);
    log_below_end_ = log_ndtr(end_);
    if (has_low && has_high) log_below_start_ = log_ndtr(where(mirrored_, -high(), low()));
  }

  Expr log_mass() const {
    if (!log_below_start_) return log_below_end_;
    return log_below_end_ + log1mexp(minimum(*log_below_start_ - log_below_end_, 0.0));
  }

  Expr quantile(const Expr& u) const {
    Expr share = choose(mirrored_, [&] { return 1.0 - u; }, [&] { return u; });
    if (log_below_start_) {
      const Expr skipped = exp(*log_below_start_ - log_below_end_);
      share = minimum(skipped + share * (1.0 - skipped), 1 - 0x1p-53);
    }
    const Expr far = end_ < -kFar;
    const Expr z = choose(
        far, [&] { return far_quantile(share); },
        [&] { return ndtri(where(far, 0.5, exp(log_below_end_) * share)); });
    return loc_ +
           scale_ * choose(mirrored_, [&] { return -z; }, [&]() -> const Expr& { return z; });
  }

 private:
  static constexpr double kFar = 35;

  /// Where probabilities underflow, their logarithm is quadratic in the distance from the end, to a
  /// part in 10⁹. Its coefficients are the asymptotic series of the hazard and of that one's slope.
  Expr far_quantile(const Expr& share) const {
    const Expr t = maximum(-end_, kFar), r = 1.0 / (t * t), drop = -2.0 * log(share);
    const Expr hazard = t * (1.0 + r * (1.0 - r * (2.0 - 10.0 * r)));
    const Expr slope = 1.0 - r * (1.0 - 6.0 * r);
    return -t - drop / (hazard + sqrt(hazard * hazard + slope * drop));
  }

  Expr loc_, scale_, mirrored_, end_, log_below_end_;
  std::optional<Expr> log_below_start_;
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
    const LawWindow window(law);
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
    const LawWindow window(law);
    const auto stretch = NormalStretch::of(law);
    if (!stretch) return window.can_truncate();
    return window.base.valid() && window.low < window.high && stretch->log_mass() > -kInfinity;
  }
  Expr log_prob(const Law& law, const Expr& x) const override {
    const LawWindow window(law);
    const auto stretch = NormalStretch::of(law);
    if (!stretch) return window.truncated_log_prob(x);
    return unless(window.excludes(x), window.base.log_prob(x) - stretch->log_mass());
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    if (const auto stretch = NormalStretch::of(law, noise.tape() != nullptr))
      return LawWindow(law).clamped(stretch->quantile(noise.uniform()));
    return tail_quantile(law, log(noise.uniform()), Tail::Lower);
  }
  Expr mean(const Law& law) const override {
    return unless_heavy(law, law.parts()[0].mean(), numerical_mean(law), true);
  }
  Expr variance(const Law& law) const override {
    return unless_heavy(law, law.parts()[0].variance(), numerical_variance(law), false);
  }
  Expr log_tail(const Law& law, const Expr& x, Tail tail) const override {
    const LawWindow window(law);
    const Expr from = window.before(window.low);
    const Expr split = clamp(x, from, window.high);
    const Expr part = tail == Tail::Lower ? window.log_between(from, split)
                                          : window.log_between(split, window.high);
    return minimum(part - window.log_mass(), 0.0);
  }
  Expr tail_quantile(const Law& law, const Expr& log_p, Tail tail) const override {
    const LawWindow window(law);
    return window.clamped(window.truncated_quantile(log_p, tail));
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
    const LawWindow window(law);
    const Support base = window.base.support();
    return {window.discrete ? base.kind : Support::Kind::Mixed, window.clamped(base.low),
            window.clamped(base.high)};
  }
  Expr valid(const Law& law) const override {
    return LawWindow(law).can_censor(parameter(law, 0), parameter(law, 1));
  }
  Expr log_prob(const Law& law, const Expr& x) const override {
    return LawWindow(law).censored_log_prob(x);
  }
  Expr draw(const Law& law, const Noise& noise) const override {
    const LawWindow window(law);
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
    const LawWindow window(law);
    const bool lower = tail == Tail::Lower;
    return where(x < window.low, lower ? -kInfinity : 0.0,
                 where(x >= window.high, lower ? 0.0 : -kInfinity, window.base.log_tail(x, tail)));
  }
  Expr tail_quantile(const Law& law, const Expr& log_p, Tail tail) const override {
    const LawWindow window(law);
    return window.clamped(window.base.tail_quantile(log_p, tail));
  }

 private:
  static Law inside(const Law& law) { return {truncated_family(), law.parameters(), law.parts()}; }

  /// The expectation of a function, from its values at the bounds and its expectation inside.
  static Expr blend(const Law& law, const auto& at_bound, const Expr& within) {
    const LawWindow window(law);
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

#include "infer/predict/deciders.hpp"

#include "worldfork/expr/arrays.hpp"

namespace worldfork::prediction {
namespace {

const Rule kDraw{.action = Action::Propose};

/// Log densities that differ by less come from one law, rounded in two ways.
constexpr double kRounding = 1e-9;

// NOLINTBEGIN(misc-redundant-expression): NaN differs from itself
Expr filled(const Site& site, const Expr& given, const Noise& noise) {
  const bool compared = given.shape().rank() > site.shape.rank();
  const Expr drawn = decide(site, &kDraw, {}, 1.0, noise, false).value;
  const Expr old = compared ? given[0] : given;
  const Expr value = where(old == old, old, drawn).as(site.law.dtype());
  if (!compared) return value;
  Expr now = site.law.log_prob(value);
  while (now.shape().rank() < site.shape.rank()) now = unsqueeze(now);
  const Expr before = given[1];
  return where(abs(now - before) > kRounding * (1.0 + abs(before)), drawn, value)
      .as(site.law.dtype());
}
// NOLINTEND(misc-redundant-expression)

Decision scored(const Site& site, const Expr& value) {
  if (site.present && site.missing == site.present->size()) {
    return {.value = value, .report = Array::full(site.batch_shape(), kNaN)};
  }
  const Expr terms = broadcast_to(site.law.log_prob(value), site.batch_shape());
  return {.value = value,
          .flags = {.intervened = true},
          .report = site.present ? where(*site.present, terms, kNaN) : terms};
}

class Filler final : public Decider {
 public:
  Decision decide(const Site& site, const Expr& given, const Noise& noise) const override {
    return {.value = filled(site, given, noise), .flags = {.intervened = true}};
  }
};

class Scorer final : public Decider {
 public:
  Decision decide(const Site& site, const Expr& given, const Noise& noise) const override {
    return scored(site, site.kind == SiteKind::Sample ? filled(site, given, noise) : site.value);
  }
  std::optional<Shape> report_shape(const Site& site) const override { return site.batch_shape(); }
};

}  // namespace

std::shared_ptr<const Decider> filler() {
  static const auto decider = std::make_shared<const Filler>();
  return decider;
}

std::shared_ptr<const Decider> scorer() {
  static const auto decider = std::make_shared<const Scorer>();
  return decider;
}

}  // namespace worldfork::prediction

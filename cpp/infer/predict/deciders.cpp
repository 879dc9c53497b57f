#include "infer/predict/deciders.hpp"

#include "worldfork/expr/arrays.hpp"

namespace worldfork::prediction {
namespace {

/// Log densities that differ by less come from one law, rounded in two ways.
constexpr double kRounding = 1e-11;

Expr filled(const Site& site, const Expr& given, const Noise& noise) {
  const bool compared = given.shape().rank() > site.shape.rank();
  const Expr old = compared ? given[0] : given;
  if (!site.law.is_proper()) return old.as(site.law.dtype());
  const Expr fresh = drawn(site, noise);
  Expr value = where(is_known(old), old, fresh);
  if (compared) value = where(has_new_density(site, value, given[1]), fresh, value);
  return value.as(site.law.dtype());
}

class Filler final : public Decider {
 public:
  Decision decide(const Site& site, const Expr& given, const Noise& noise) const override {
    return taken(filled(site, given, noise));
  }
};

class Scorer final : public Decider {
 public:
  Decision decide(const Site& site, const Expr& given, const Noise& noise) const override {
    Decision decision =
        taken(site.kind == SiteKind::Sample ? filled(site, given, noise) : site.value);
    const bool absent = site.present && site.missing == site.present->size();
    const Expr terms =
        broadcast_to(absent ? kNaN : site.law.log_prob(decision.value), site.batch_shape());
    decision.report = site.present ? where(*site.present, terms, kNaN) : terms;
    return decision;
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

Decision taken(Expr value) { return {.value = std::move(value), .flags = {.intervened = true}}; }

Expr drawn(const Site& site, const Noise& noise) {
  const Rule own_law{.action = Action::Propose};
  return decide(site, &own_law, {}, 1.0, noise, false).value;
}

Expr is_known(const Expr& x) {
  return x == x;  // NOLINT(misc-redundant-expression): NaN differs from itself
}

Expr has_new_density(const Site& site, const Expr& value, const Expr& before) {
  const Expr now = over_entries(site.law.log_prob(value), site);
  return abs(now - before) > kRounding * (1.0 + abs(before));
}

Expr over_entries(Expr by_event, const Site& site) {
  by_event = broadcast_to(by_event, site.batch_shape());
  while (by_event.shape().rank() < site.shape.rank()) by_event = unsqueeze(by_event);
  return broadcast_to(by_event, site.shape);
}

}  // namespace worldfork::prediction

#include "infer/predict/mechanisms.hpp"

#include <algorithm>
#include <array>

#include "dist/law_call.hpp"
#include "infer/predict/deciders.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/continuous.hpp"
#include "worldfork/dist/multivariate.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::prediction {
namespace {

/// A value that comes back from its noise within this share of itself has not changed.
constexpr double kRoundTrip = 1e-7;

const Law& standard_normal() {
  static const Law law = Normal{0.0, 1.0}.law();
  return law;
}

std::optional<Expr> normal_factor(const Law& law) {
  if (law.name() == "MultivariateNormalTril") return law.parameters()[1];
  if (law.name() == "MultivariateNormal") return cholesky(law.parameters()[1]);
  return {};
}

/// Nothing if `formula` needs a quantile or a cdf that the law lacks.
template <class Formula>
std::optional<Expr> if_supported(const Formula& formula) {
  try {
    return formula();
  } catch (const Error& error) {
    if (error.cause() != Cause::Unsupported) throw;
    return {};
  }
}

/// Where a value has an atom, its noise is uniform over the atom's share of the cdf.
Expr noise_for(const Law& law, const Expr& value, const Noise& noise) {
  if (law.family() == standard_normal().family()) {
    return (value - law.parameters()[0]) / law.parameters()[1];
  }
  if (const std::optional<Expr> factor = normal_factor(law)) {
    const Shape& shape = value.shape();
    const Expr each = broadcast_to(*factor, shape + Shape{shape[-1]});
    return solve_lower(each, unsqueeze(value - law.parameters()[0])).reshaped(shape);
  }
  const bool smooth = law.support().kind == Support::Kind::Real;
  const Expr below =
      law.dtype() == DType::Real ? value - (abs(value) * 0x1p-52 + 0x1p-1022) : value - 1.0;
  const Expr u = smooth ? Expr() : noise.shaped(value.shape()).uniform();
  const auto log_tail = [&](Tail tail) {
    const Expr at = law.log_tail(value, tail);
    return smooth ? at : logaddexp(log(u) + at, log1p(-u) + law.log_tail(below, tail));
  };
  const Expr lower = log_tail(Tail::Lower), upper = log_tail(Tail::Upper);
  const Expr z = standard_normal().tail_quantile(minimum(lower, upper), Tail::Lower);
  return where(lower < upper, z, -z);
}

/// It means nothing where the value is not `wanted`.
Expr value_for(const Law& law, const Expr& z, const Expr& wanted) {
  if (law.family() == standard_normal().family()) {
    return law.parameters()[0] + law.parameters()[1] * z;
  }
  if (const std::optional<Expr> factor = normal_factor(law)) {
    return law.parameters()[0] + matmul(*factor, unsqueeze(z)).reshaped(z.shape());
  }
  const Expr tail = standard_normal().log_tail(-abs(z), Tail::Lower);
  // A built-in law finds the end of its support at once.
  const auto quantile = [&](const Expr& needed, Tail side) {
    return law.tail_quantile(has_own_code(law) ? tail : where(needed, tail, -kInfinity), side);
  };
  const Expr lower = quantile(wanted && z < 0, Tail::Lower);
  return where(z < 0, lower, quantile(wanted && z >= 0, Tail::Upper));
}

class Completer final : public Decider {
 public:
  Decision decide(const Site& site, const Expr& /*given*/, const Noise& noise) const override {
    if (!site.present) return taken(site.value);
    return taken(where(over_entries(*site.present, site), site.value, drawn(site, noise))
                     .as(site.law.dtype()));
  }
};

class Abductor final : public Decider {
 public:
  explicit Abductor(const Mechanism* own) : own_(own) {}

  Decision decide(const Site& site, const Expr& given, const Noise& noise) const override {
    Decision decision = taken(given.as(site.law.dtype()));
    if (own_ != nullptr) {
      decision.report =
          own_->abduct(site.law, decision.value.array(), *noise.rng()).as(DType::Real);
      return decision;
    }
    const Expr z = if_supported([&] { return noise_for(site.law, given, noise); }).value_or(kNaN);
    const std::array rows{broadcast_to(z, site.shape), over_entries(site.law.log_prob(given), site),
                          given};
    decision.report = stack(rows);
    return decision;
  }
  std::optional<Shape> report_shape(const Site& site) const override {
    return Shape{3} + site.shape;
  }
  bool draws() const override { return true; }

 private:
  const Mechanism* own_;
};

class Transporter final : public Decider {
 public:
  Transporter(const Mechanism* own, const Intervention* change, bool unchanged)
      : own_(own), change_(change), unchanged_(unchanged) {}

  Decision decide(const Site& old, const Expr& given, const Noise& noise) const override {
    Site site = old;
    if (change_ != nullptr && change_->replace) {
      site = sample_site(old.address, old.location, change_->replace(old.law), old.batch_shape());
      if (site.shape != old.shape) {
        fail(Cause::Data, describe(old), " is replaced by a distribution of shape ", site.shape);
      }
      if (site.law.is_concrete()) check_parameters(site);
    }
    const bool fresh = change_ != nullptr && change_->fresh;
    const Expr value = fresh             ? drawn(site, noise)
                       : own_ != nullptr ? by_own(site, given, noise)
                                         : built_in(site, given, noise);
    if (change_ == nullptr) return taken(value.as(site.law.dtype()));
    const Array& shift = change_->shift;
    if (!broadcastable(shift.shape(), site.shape) ||
        broadcast(shift.shape(), site.shape) != site.shape) {
      fail(Cause::Data, describe(old.address, old.location), " has shape ", site.shape,
           ", but its shift has shape ", shift.shape());
    }
    const bool whole =
        site.law.dtype() != DType::Real &&
        std::ranges::all_of(shift.elements(), [](double x) { return x == floor(x); });
    if (old.law.dtype() != DType::Real && !whole) {
      fail(Cause::Data, describe(old), " takes whole numbers, and so must what changes it");
    }
    return taken((value + shift).as(old.law.dtype()));
  }
  bool draws() const override { return true; }

 private:
  Expr by_own(const Site& site, const Expr& given, const Noise& noise) const {
    if (!all(is_known(given))) return drawn(site, noise);
    const Array value = own_->apply(site.law, given.array());
    if (value.shape() != site.shape) {
      fail(Cause::Data, describe(site.address, site.location), " has shape ", site.shape,
           ", but its mechanism gave shape ", value.shape());
    }
    return value;
  }

  Expr built_in(const Site& site, const Expr& given, const Noise& noise) const {
    const Expr z = given[0], old = given[2];
    const Expr fresh = site.law.is_proper() ? drawn(site, noise) : old;
    const Expr safe = where(is_known(old), old, fresh);
    const Expr same = is_known(old) && !has_new_density(site, safe, given[1]);
    Expr unmoved = where(same, old, fresh);
    const Expr wanted = unchanged_ && !has_own_code(site.law) ? is_known(z) && !same : is_known(z);
    const std::optional<Expr> moved =
        if_supported([&] { return value_for(site.law, where(is_known(z), z, 0.0), wanted); });
    if (!moved) return unmoved;
    const Expr kept = same && abs(*moved - old) <= kRoundTrip * abs(old);
    return where(wanted && !kept, *moved, unmoved);
  }

  const Mechanism* own_;
  const Intervention* change_;
  bool unchanged_;
};

}  // namespace

std::shared_ptr<const Decider> completer() { return std::make_shared<const Completer>(); }

std::shared_ptr<const Decider> abductor(const Mechanism* own) {
  return std::make_shared<const Abductor>(own);
}

std::shared_ptr<const Decider> transporter(const Mechanism* own, const Intervention* change,
                                           bool unchanged) {
  return std::make_shared<const Transporter>(own, change, unchanged);
}

}  // namespace worldfork::prediction

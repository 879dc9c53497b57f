// Abduction, action and prediction (Pearl 2009, section 7.1). Each factual run gives every site
// noise that would produce its value; the twin is the changed model on that noise, matched by
// address. The twin's observations are predicted, and its factors have no effect.
#include "worldfork/infer/counterfactual.hpp"

#include <deque>
#include <unordered_set>

#include "infer/predict/deciders.hpp"
#include "infer/predict/mechanisms.hpp"
#include "infer/predict/reruns.hpp"
#include "infer/predict/table.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/mentions.hpp"
#include "worldfork/trace/values.hpp"

namespace worldfork::prediction {
namespace {

/// A rerun on the same noise may differ by this share of a value, through rounding.
constexpr double kTolerance = 1e-6;

template <class Item>
class BySite {
 public:
  BySite(const std::vector<std::pair<Selector, Item>>& items, Mentions& mentions,
         const char* option) {
    for (const auto& [sites, item] : items)
      items_.emplace_back(mentions.track(sites, option), &item);
  }
  /// The last that matches, or null.
  const Item* find(const Site& site) const {
    const Item* found = nullptr;
    for (const auto& [sites, item] : items_) found = sites(site.address, site.kind) ? item : found;
    return found;
  }

 private:
  std::vector<std::pair<Selector, const Item*>> items_;
};

class Twins {
 public:
  Twins(const Draws& posterior, const CounterfactualOptions& options)
      : options_(options),
        reruns_(posterior.weights(), options),
        values_(table_of(posterior)),
        mechanisms_(options.mechanisms, mentions_, "mechanisms"),
        interventions_(options.interventions, mentions_, "interventions") {}

  Counterfactual run(const Model& model, const Model& conditioned, const Model& twin) {
    Posterior factual = reruns_.finish(
        "counterfactual",
        reruns_.run(conditioned, {.watch = Selector::all(), .rule = [&](const Site& site) {
                                    return site.kind == SiteKind::Observe
                                               ? reruns_.delegate(completer())
                                               : reruns_.delegate(filler(),
                                                                  given(values_, site, site.shape));
                                  }}));
    values_ = table_of(factual.draws);
    noise_ = table_of(Draws(reruns_
                                .run(model, {.watch = ~Selector::kind(SiteKind::Deterministic),
                                             .rule =
                                                 [&](const Site& site) {
                                                   return reruns_.delegate(
                                                       abductor(mechanisms_.find(site)),
                                                       given(values_, site, site.shape));
                                                 },
                                             .temperature = 0})
                                .values));
    check_reproduced(table_of(Draws(transport(model, false).values)));

    Posterior changed = reruns_.finish("counterfactual", transport(twin, true));
    mentions_.check();
    std::vector<Address> unaligned = find_unaligned(table_of(changed.draws));
    return {std::move(factual), std::move(changed), std::move(unaligned)};
  }

 private:
  Array given(const Table& table, const Site& site, const Shape& shape) const {
    const auto found = table.find(site.address);
    const bool fits = found != table.end() && found->second.shape().rank() == shape.rank() + 1;
    return fits ? resized(found->second, shape) : reruns_.nothing(shape);
  }

  /// Whose noise a site takes. The entries that an intervention leaves open in `x` are a site of
  /// their own, `(x, "missing")`.
  Address origin(const Address& address) const {
    const std::vector<Part> parts = address.parts();
    if (parts.size() < 2 || parts.back() != Part("missing") || noise_.contains(address))
      return address;
    return Address().append(std::span(parts).first(parts.size() - 1));
  }

  /// A family's shift may have an axis for each integer in its addresses, as a fixed value has.
  const Intervention* change_of(const Site& site) {
    const Intervention* change = interventions_.find(site);
    if (change == nullptr || change->shift.shape().rank() <= site.shape.rank()) return change;
    Site family = site;
    family.address = site.address.family();
    if (family.address == site.address || interventions_.find(family) != change) return change;
    Values shifts;
    shifts.set(family.address, change->shift);
    const std::optional<Expr> shift = shifts.take(site.address, site.shape, site.location);
    return shift ? &members_.emplace_back(Intervention{.shift = shift->array()}) : change;
  }

  Reruns::Pass transport(const Model& model, bool intervenes) {
    noisy_.clear();
    const auto rule = [&](const Site& reached) {
      Site site = reached;
      site.address = origin(reached.address);
      const Mechanism* own = mechanisms_.find(site);
      const Intervention* change = intervenes ? change_of(site) : nullptr;
      if (change == nullptr || !change->fresh) {
        noisy_.push_back({reached.address, site.location, own != nullptr,
                          change != nullptr ? change->shift : Array()});
      }
      const auto found = noise_.find(site.address);
      const bool whole = own != nullptr && found != noise_.end();
      return reruns_.delegate(transporter(own, change, !intervenes),
                              whole ? found->second : given(noise_, site, Shape{3} + site.shape));
    };
    return reruns_.run(model, {.watch = Selector::all(), .rule = rule, .temperature = 0});
  }

  void check_reproduced(const Table& again) const {
    for (const Noisy& site : noisy_) {
      const auto old = values_.find(site.address), now = again.find(site.address);
      if (now == again.end()) continue;
      const Array before = old == values_.end() ? reruns_.nothing(row_shape(now->second))
                                                : resized(old->second, row_shape(now->second));
      const std::size_t width = row_shape(before).size();
      for (std::size_t i = 0; i < before.size(); ++i) {
        const double x = now->second[i];
        if (reruns_.weights()[i / width] == 0 || std::isnan(x) || x == before[i] ||
            std::abs(x - before[i]) <= kTolerance * (1 + std::abs(before[i])))
          continue;
        fail(Cause::Model, describe(site.address, site.location), " was ", before[i],
             ", but its noise gives ", x,
             " with nothing changed. A counterfactual needs all randomness to come from sites, and "
             "a `quantile` to undo its `cdf` or a mechanism's `apply` its `abduct`");
      }
    }
  }

  /// The sites at which some twin had no noise, and did not keep the factual value.
  std::vector<Address> find_unaligned(const Table& twin) const {
    std::vector<Address> unaligned;
    std::unordered_set<Address> seen;
    for (const Noisy& site : noisy_) {
      const auto now = twin.find(site.address);
      if (now == twin.end() || !seen.insert(site.address).second) continue;
      const char* reason = lack(site, now->second);
      if (reason == nullptr) continue;
      if (!options_.draw_unaligned) {
        fail(Cause::Unsupported, describe(site.address, site.location),
             " has no noise to take into the twin world: ", reason,
             "; or pass unaligned='fresh' to draw it afresh");
      }
      unaligned.push_back(site.address);
    }
    return unaligned;
  }

  struct Noisy {
    Address address;
    Location location;
    bool own;  // mechanism
    Array shift;
  };

  const char* lack(const Noisy& site, const Array& now) const {
    const Shape shape = row_shape(now);
    const Site form{.address = origin(site.address)};
    const Array before = given(values_, form, shape);
    const Array noise = site.own ? Array() : given(noise_, form, Shape{3} + shape);
    const Array shift = broadcast_to(site.shift, shape).array();
    const std::size_t width = shape.size();
    for (std::size_t i = 0; i < now.size(); ++i) {
      const std::size_t run = i / width, entry = i % width;
      if (reruns_.weights()[run] == 0 || std::isnan(now[i])) continue;
      if (std::isnan(before[i]))
        return "the factual run does not have it. Give it one address in every branch";
      if (!site.own && std::isnan(noise[3 * run * width + entry]) &&
          now[i] != before[i] + shift[entry]) {
        return "its distribution changes, and has no quantile function. Give it one of "
               "`mechanisms`";
      }
    }
    return nullptr;
  }

  const CounterfactualOptions& options_;
  Reruns reruns_;
  Table values_, noise_;
  Mentions mentions_;
  BySite<Mechanism> mechanisms_;
  BySite<Intervention> interventions_;
  std::deque<Intervention> members_;  // of families, each with its own shift
  std::vector<Noisy> noisy_;          // the sites of the last transport that were to take old noise
};

}  // namespace
}  // namespace worldfork::prediction

namespace worldfork {

Counterfactual counterfactual(const Model& model, const Model& conditioned, const Draws& posterior,
                              const Model& twin, const CounterfactualOptions& options) {
  return prediction::Twins(posterior, options).run(model, conditioned, twin);
}

}  // namespace worldfork

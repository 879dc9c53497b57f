// Predictive simulation, and pointwise likelihoods.
//
// An intervention leaves what was learnt of the latents upstream of it, and its descendants must
// follow their new laws (Pearl 2009, section 3.2). They are found with no graph: a descendant's log
// density at its posterior value differs, in some run, from the one without the intervention.
#include "worldfork/infer/predict.hpp"

#include <algorithm>
#include <unordered_set>

#include "infer/predict/deciders.hpp"
#include "infer/predict/reruns.hpp"
#include "infer/predict/table.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/guard.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::prediction {
namespace {

bool is_nan(double x) { return std::isnan(x); }

/// What a pass keeps of a site: its value, or the log density of each event.
enum class Report : bool { Values, Terms };

std::vector<double> weights_of(const PredictOptions& options, std::size_t most) {
  if (options.posterior == nullptr) return std::vector<double>(options.draws, 1);
  std::vector<double> weights(options.posterior->weights().begin(),
                              options.posterior->weights().end());
  for (std::size_t taken = 0; double& weight : weights) {
    if (weight > 0 && ++taken > most) weight = 0;
  }
  return weights;
}

/// An address at which one lane differs between two tables.
std::optional<Address> difference(const Table& a, const Table& b, std::size_t lane) {
  for (const auto& [address, values] : a) {
    const auto other = b.find(address);
    if (other == b.end() || other->second.shape() != values.shape()) return address;
    const std::size_t width = row_shape(values).size();
    for (std::size_t i = lane * width; i < (lane + 1) * width; ++i) {
      // Vectorised sums may round differently from one call to the next.
      if (std::abs(values[i] - other->second[i]) > 1e-8 * (1 + std::abs(values[i]))) return address;
    }
  }
  return {};
}

class Predictor {
 public:
  /// Only the first `most` draws that have weight are run.
  explicit Predictor(const PredictOptions& options, std::size_t most = ~std::size_t{0})
      : options_(options),
        redraw_(mentions_.track(options.redraw, "redraw")),
        reruns_(weights_of(options, most), options) {
    if (options.posterior != nullptr) known_ = table_of(*options.posterior);
  }

  Prediction run(std::string method, const Model& model, Report report) {
    if (options_.factual != nullptr && options_.posterior != nullptr) forget_descendants(model);
    const bool scores = report == Report::Terms;
    const Selector keep = mentions_.track(options_.keep, "keep");
    Reruns::Pass pass = advance(model, scores ? Selector::kind(SiteKind::Observe) & keep : keep,
                                Report::Values, report);
    mentions_.check();
    if (!known_.empty() && !used_ && unknown_ && options_.factual == nullptr) {
      fail(Cause::Option, "the posterior holds none of this model's latents, such as ", *unknown_);
    }
    const bool weighed =
        std::ranges::any_of(pass.log_weights, [](double x) { return x != 0 && x > -kInfinity; });
    const auto missing = static_cast<double>(pass.population->stats().missing);
    Posterior runs = reruns_.finish(std::move(method), std::move(pass));
    if (factor_ && weighed && (scores || options_.posterior == nullptr)) {
      runs.warnings.push_back(text("factors, such as ", *factor_, ", have no data to ",
                                   scores ? "score" : "draw", ", so they are left out"));
    }
    if (scores) runs.stats["missing"] = Array(missing, DType::Int);
    return {std::move(runs), Draws(std::move(data_))};
  }

  /// Refuses a model whose terms can differ between two runs with the same latents.
  void check_repeats(const Model& model) {
    std::array<Table, 2> latents, terms;
    for (std::size_t k = 0; k < 2; ++k) {
      const Selector watch = Selector::kind(SiteKind::Sample) | Selector::kind(SiteKind::Observe);
      latents[k] = table_of(Draws(advance(model, watch, Report::Values, Report::Terms).values));
      for (const Address& address : noted_) terms[k].insert(latents[k].extract(address));
    }
    for (std::size_t lane = 0; lane < reruns_.weights().size(); ++lane) {
      if (reruns_.weights()[lane] == 0 || difference(latents[0], latents[1], lane)) continue;
      if (const std::optional<Address> address = difference(terms[0], terms[1], lane)) {
        fail(Cause::Model, "site ", *address,
             " had two densities with the same latents. The model has ",
             "randomness without a site, such as rng() or an effect, which a posterior does not "
             "hold: ",
             "for log_likelihood, draw it with sample");
      }
    }
  }

 private:
  Reruns::Pass advance(const Model& model, const Selector& watch, Report at_latents,
                       Report at_observations) {
    const auto rule = [&](const Site& site) {
      if (site.kind == SiteKind::Sample) return latent_rule(site, at_latents);
      return at_observations == Report::Terms ? reruns_.delegate(scorer())
                                              : Rule{.action = Action::Predict};
    };
    const auto hear = [&](const Site& site, std::size_t lane) {
      if (site.kind != SiteKind::Sample) return note(site);
      const auto found = known_.find(site.address);
      if (!redraw_(site.address, site.kind) && found != known_.end())
        check_fit(site, found->second, lane);
    };
    return reruns_.run(model, {.watch = watch, .rule = rule, .hear = hear});
  }

  void note(const Site& site) {
    if (site.kind == SiteKind::Factor && !factor_ && !is_guard(site)) {
      factor_ = describe(site.address, site.location);
    }
    if (site.kind != SiteKind::Observe || !site.value.is_concrete()) return;
    if (!noted_.insert(site.address).second) return;
    Expr datum = site.value;
    if (site.present && site.present->is_concrete()) {
      datum = where(over_entries(*site.present, site), datum, kNaN);
    }
    data_.put(0, site.address, site.kind, datum.array().as(DType::Real));
  }

  Rule latent_rule(const Site& site, Report report) {
    const auto found = known_.find(site.address);
    const bool redrawn = redraw_(site.address, site.kind);
    const auto decider = report == Report::Terms ? scorer() : filler();
    if (redrawn || found == known_.end()) {
      if (!redrawn) check_new(site);
      if (report == Report::Values) return {.action = Action::Propose};
      return reruns_.delegate(decider, reruns_.nothing(site.shape));
    }
    used_ = true;
    events_[site.address] = site.law.event_shape().size();
    Array values = resized(found->second, site.shape);
    // Only a draw can fill the new entries, so this one is refused as any other would be.
    if (!site.law.is_proper() && values.size() > found->second.size())
      return {.action = Action::Propose};
    if (const auto before = log_densities_.find(site.address); before != log_densities_.end()) {
      Expr terms = resized(before->second, site.batch_shape());
      while (terms.shape().rank() < values.shape().rank()) terms = unsqueeze(terms);
      const std::array<Expr, 2> both{values, broadcast_to(terms, values.shape())};
      values = stack(both, 1).array();
    } else if (report == Report::Values && std::ranges::none_of(values.elements(), is_nan)) {
      return {.action = Action::Intervene, .value = values, .per_lane = true};
    }
    return reruns_.delegate(decider, values);
  }

  void check_new(const Site& site) {
    if (!unknown_) unknown_ = site.address;
    if (options_.posterior == nullptr || options_.held(site.address, site.kind)) return;
    fail(Cause::Option, describe(site.address, site.location),
         " is not in the posterior, whose `keep` or `lag` may have left it out. Fit again and keep "
         "it, or use a cursor's `forecast`; or, if it is "
         "to come from its prior, name it in `redraw`");
  }

  /// The fit's value may lack entries of the batch, but has none that the site has no place for.
  void check_fit(const Site& site, const Array& values, std::size_t lane) const {
    const Shape fitted = row_shape(values);
    if (fitted == site.shape) return;
    const int rank = site.shape.rank(), batch = site.batch_shape().rank();
    bool fits = fitted.rank() == rank;
    std::size_t entries = 0;
    for (std::size_t entry = 0; fits && entry < fitted.size(); ++entry) {
      if (is_nan(values[lane * fitted.size() + entry])) continue;
      fits = options_.factual != nullptr || element_at(fitted, site.shape, entry).has_value();
      ++entries;
    }
    if (fits && entries % site.shape.slice(batch, rank).size() == 0 &&
        (entries < fitted.size() || fitted.slice(batch, rank) == site.shape.slice(batch, rank))) {
      return;
    }
    fail(Cause::Data, describe(site.address, site.location), " has shape ", site.shape,
         ", but shape ", fitted,
         " in the posterior. Keep the fitted entries in their places, and "
         "put new ones after them; or, if all are to come from the prior, name it in `redraw`");
  }

  /// Leaves NaN in `known_` for each entry that the intervention reaches in any run.
  void forget_descendants(const Model& model) {
    const Selector latents = Selector::kind(SiteKind::Sample);
    Reruns::Pass factual = advance(*options_.factual, latents, Report::Terms, Report::Values);
    log_densities_ = table_of(Draws(std::move(factual.values)));
    for (bool found = true; found;) {
      found = false;
      Reruns::Pass pass = advance(model, latents, Report::Values, Report::Values);
      for (const auto& [address, drawn] : table_of(Draws(std::move(pass.values)))) {
        const auto known = known_.find(address);
        if (known == known_.end() || redraw_(address, SiteKind::Sample)) continue;
        found |= forget_changed(known->second, drawn, events_.at(address));
      }
    }
    log_densities_.clear();
  }

  bool forget_changed(Array& known, const Array& drawn, std::size_t event) const {
    const Shape shape = row_shape(known);
    const Array now = resized(drawn, shape);
    const std::size_t width = shape.size();
    std::vector<bool> changed(width / std::max<std::size_t>(event, 1));
    bool any = false;
    for (std::size_t i = 0; i < known.size(); ++i) {
      if (reruns_.weights()[i / width] > 0 && std::islessgreater(known[i], now[i])) {
        changed[i % width / event] = any = true;
      }
    }
    for (std::size_t i = 0; any && i < known.size(); ++i) {
      if (changed[i % width / event]) known.fill_span()[i] = kNaN;
    }
    return any;
  }

  const PredictOptions& options_;
  Mentions mentions_;
  Selector redraw_;
  Reruns reruns_;
  Table known_, log_densities_;
  std::unordered_map<Address, std::size_t> events_;  // the entries in one
  bool used_ = false;
  std::optional<Address> unknown_;
  std::optional<std::string> factor_;
  std::unordered_set<Address> noted_;
  Ancestry data_{1};
};

}  // namespace
}  // namespace worldfork::prediction

namespace worldfork {

Prediction predict(const Model& model, const PredictOptions& options) {
  return prediction::Predictor(options).run("predict", model, prediction::Report::Values);
}

Prediction log_likelihood(const Model& model, const PredictOptions& options) {
  constexpr std::size_t kCheckedDraws = 8;
  Prediction terms =
      prediction::Predictor(options).run("log_likelihood", model, prediction::Report::Terms);
  if (options.posterior != nullptr && model.may_have_noise()) {
    prediction::Predictor(options, kCheckedDraws).check_repeats(model);
  }
  return terms;
}

}  // namespace worldfork

// Predictive simulation, and pointwise likelihoods.
//
// An intervention leaves what was learnt of the latents upstream of it, and its descendants must
// follow their new laws (Pearl 2009, section 3.2). They are found with no graph: a descendant's log
// density at its posterior value differs, in some run, from the one without the intervention.
#include "worldfork/infer/predict.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "infer/predict/deciders.hpp"
#include "infer/predict/table.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/core/executor.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/guard.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::prediction {
namespace {

bool is_nan(double x) { return std::isnan(x); }

/// What a pass keeps of a site: its value, or the log density of each event.
enum class Report : bool { Values, Terms };

class Rerun {
 public:
  explicit Rerun(const PredictOptions& options)
      : options_(options),
        redraw_(mentions_.track(options.redraw, "redraw")),
        pool_(options.threads),
        monitor_(options.progress),
        key_(Key::from_seed(options.seed)) {
    monitor_.executor = &pool_;
    if (options.posterior == nullptr) {
      weights_.assign(options.draws, 1);
      return;
    }
    weights_.assign(options.posterior->weights().begin(), options.posterior->weights().end());
    known_ = table_of(*options.posterior);
  }

  Prediction run(std::string method, const Model& model, Report report) {
    if (options_.factual != nullptr && options_.posterior != nullptr) forget_descendants(model);
    const bool scores = report == Report::Terms;
    const Selector keep = mentions_.track(options_.keep, "keep");
    Pass pass = advance(model, scores ? Selector::kind(SiteKind::Observe) & keep : keep,
                        Report::Values, report);
    mentions_.check();
    if (!known_.empty() && !used_ && unknown_ && options_.factual == nullptr) {
      fail(Cause::Option, "the posterior holds none of this model's latents, such as ", *unknown_);
    }
    drop_impossible(pass);
    Posterior runs{.method = std::move(method),
                   .engine = std::string(model.engine()),
                   .draws = Draws(std::move(pass.values), weights_),
                   .returns = pass.population->returns()};
    const auto weighs = [](double x) { return x != 0 && x > -kInfinity; };
    if (factor_ && std::ranges::any_of(pass.log_weights, weighs) &&
        (scores || options_.posterior == nullptr)) {
      runs.warnings.push_back(text("factors, such as ", *factor_, ", have no data to ",
                                   scores ? "score" : "draw", ", so they are left out"));
    }
    if (scores) {
      runs.stats["missing"] =
          Array(static_cast<double>(pass.population->stats().missing), DType::Int);
    }
    return {std::move(runs), Draws(std::move(data_))};
  }

 private:
  struct Pass {
    std::unique_ptr<Population> population;
    Ancestry values;
    std::vector<double> log_weights;
  };

  Pass advance(const Model& model, const Selector& watch, Report at_latents,
               Report at_observations) {
    const std::size_t size = weights_.size();
    Pass pass{model.populate({.size = size,
                              .key = key_.split(passes_++),
                              .watch = watch,
                              .observations = true,
                              .limits = options_.limits,
                              .monitor = &monitor_}),
              Ancestry(size, options_.limits.memory)};
    for (const double weight : weights_) pass.log_weights.push_back(weight > 0 ? 0 : -kInfinity);
    rules_.clear();
    const Rule observation_rule = at_observations == Report::Terms
                                      ? delegated(at_observations)
                                      : Rule{.where = all_, .action = Action::Predict};
    Policy policy{.rules = {Rule()}, .witnessed = Selector::all()};
    policy.witness = [&](const Site& site, std::size_t lane) {
      if (site.kind == SiteKind::Sample) {
        policy.rules[0] = latent_rule(site, lane, at_latents);
        return;
      }
      note(site);
      policy.rules[0] = observation_rule;
    };
    pass.population->advance(
        {.policy = &policy, .to_end = true, .log_weight = pass.log_weights, .sink = &pass.values});
    return pass;
  }

  Rule delegated(Report report, std::optional<Array> values = {}) const {
    return {.where = all_,
            .action = Action::Delegate,
            .value = values.value_or(0.0),
            .per_lane = values.has_value(),
            .decider = report == Report::Terms ? scorer() : filler()};
  }

  void note(const Site& site) {
    if (site.kind == SiteKind::Factor && !factor_ && !is_guard(site)) {
      factor_ = describe(site.address, site.location);
    }
    if (site.kind != SiteKind::Observe || !site.value.is_concrete()) return;
    if (!noted_.insert(site.address).second) return;
    Expr datum = site.value;
    if (site.present && site.present->is_concrete()) {
      Expr present = *site.present;
      while (present.shape().rank() < site.shape.rank()) present = unsqueeze(present);
      datum = where(present, datum, kNaN);
    }
    data_.put(0, site.address, site.kind, datum.array().as(DType::Real));
  }

  const Rule& latent_rule(const Site& site, std::size_t lane, Report report) {
    auto& [shape, event, rule] = rules_[site.address];
    const auto found = known_.find(site.address);
    const bool redrawn = redraw_(site.address, site.kind);
    if (!redrawn && found != known_.end()) check_fit(site, found->second, lane);
    if (!rule.where.is_none() && shape == site.shape) return rule;
    shape = site.shape;
    event = site.law.event_shape().size();
    if (redrawn || found == known_.end()) {
      if (!redrawn) check_new(site);
      if (report == Report::Values) return rule = {.where = all_, .action = Action::Propose};
      return rule = delegated(report, Array::full(Shape{std::ssize(weights_)} + shape, kNaN));
    }
    used_ = true;
    rule = delegated(report, resized(found->second, shape));
    const auto before = log_densities_.find(site.address);
    if (!site.law.is_proper()) {
      if (rule.value.size() <= found->second.size()) rule.action = Action::Intervene;
    } else if (before != log_densities_.end()) {
      Expr terms = resized(before->second, site.batch_shape());
      while (terms.shape().rank() <= shape.rank()) terms = unsqueeze(terms);
      const std::array<Expr, 2> both{rule.value, broadcast_to(terms, rule.value.shape())};
      rule.value = stack(both, 1).array();
    } else if (report == Report::Values && std::ranges::none_of(rule.value.elements(), is_nan)) {
      rule.action = Action::Intervene;
    }
    return rule;
  }

  void check_new(const Site& site) {
    if (!unknown_) unknown_ = site.address;
    if (options_.posterior == nullptr || options_.held(site.address, site.kind)) return;
    fail(Cause::Option, describe(site.address, site.location),
         " is not in the posterior, whose `keep` left it out. Fit again and keep it; or, if it is "
         "to come from its prior, name it in `redraw`");
  }

  /// The fit's value may lack entries of the batch, but has none that the site has no place for.
  void check_fit(const Site& site, const Array& values, std::size_t lane) const {
    const Shape fitted = values.shape().slice(1, values.shape().rank());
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
    Pass factual = advance(*options_.factual, latents, Report::Terms, Report::Values);
    log_densities_ = table_of(Draws(std::move(factual.values)));
    for (bool found = true; found;) {
      found = false;
      Pass pass = advance(model, latents, Report::Values, Report::Values);
      for (const auto& [address, drawn] : table_of(Draws(std::move(pass.values)))) {
        const auto known = known_.find(address);
        if (known == known_.end() || redraw_(address, SiteKind::Sample)) continue;
        found |= forget_changed(known->second, drawn, rules_[address].event);
      }
    }
    log_densities_.clear();
  }

  bool forget_changed(Array& known, const Array& drawn, std::size_t event) const {
    const Shape shape = known.shape().slice(1, known.shape().rank());
    const Array now = resized(drawn, shape);
    const std::size_t width = shape.size();
    std::vector<bool> changed(width / std::max<std::size_t>(event, 1));
    bool any = false;
    for (std::size_t i = 0; i < known.size(); ++i) {
      if (weights_[i / width] > 0 && std::islessgreater(known[i], now[i])) {
        changed[i % width / event] = any = true;
      }
    }
    for (std::size_t i = 0; any && i < known.size(); ++i) {
      if (changed[i % width / event]) known.fill_span()[i] = kNaN;
    }
    return any;
  }

  /// A run with no weight has no values either, so it takes those of another.
  void drop_impossible(Pass& pass) {
    const auto possible = [](double log_weight) { return log_weight > -kInfinity; };
    if (std::ranges::all_of(pass.log_weights, possible)) return;
    const auto first = std::ranges::find_if(pass.log_weights, possible);
    if (first == pass.log_weights.end()) {
      fail(Cause::ZeroWeight, "no run is possible; the last ended at ",
           pass.population->last_zero_weight());
    }
    std::vector<Lane> lanes(weights_.size());
    std::iota(lanes.begin(), lanes.end(), 0);
    for (Lane& lane : lanes) {
      if (possible(pass.log_weights[lane])) continue;
      weights_[lane] = 0;
      lane = static_cast<Lane>(first - pass.log_weights.begin());
    }
    pass.population->select(lanes);
    pass.values.select(lanes);
  }

  struct Known {
    Shape shape;
    std::size_t event = 1;  // entries
    Rule rule;
  };

  const PredictOptions& options_;
  Mentions mentions_;
  Selector redraw_, all_ = Selector::all();
  ThreadPool pool_;
  Monitor monitor_;
  Key key_;
  std::uint64_t passes_ = 0;
  std::vector<double> weights_;
  Table known_, log_densities_;
  std::unordered_map<Address, Known> rules_;  // of this pass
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
  return prediction::Rerun(options).run("predict", model, prediction::Report::Values);
}

Prediction log_likelihood(const Model& model, const PredictOptions& options) {
  return prediction::Rerun(options).run("log_likelihood", model, prediction::Report::Terms);
}

}  // namespace worldfork

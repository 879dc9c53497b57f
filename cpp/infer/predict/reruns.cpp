#include "infer/predict/reruns.hpp"

#include <algorithm>
#include <numeric>

#include "worldfork/core/error.hpp"

namespace worldfork::prediction {

Reruns::Reruns(std::span<const double> weights, const RerunOptions& options)
    : weights_(weights.begin(), weights.end()),
      limits_(options.limits),
      pool_(options.threads),
      monitor_(options.progress),
      key_(Key::from_seed(options.seed).split(~std::uint64_t{0})) {  // apart from the fit's
  monitor_.executor = &pool_;
}

Reruns::Pass Reruns::run(const Model& model, const Plan& plan) {
  Pass pass{std::string(model.engine()),
            model.populate({.size = weights_.size(),
                            .key = key_.split(passes_++),
                            .watch = plan.watch,
                            .observations = true,
                            .limits = limits_,
                            .monitor = &monitor_}),
            Ancestry(weights_.size(), limits_.memory)};
  for (const double weight : weights_) pass.log_weights.push_back(weight > 0 ? 0 : -kInfinity);

  // An engine may read a rule's value after it has heard later sites, so each rule is kept.
  std::unordered_map<Address, std::pair<Shape, Rule>> rules;
  const Selector all = Selector::all();
  Policy policy{.rules = {Rule()}, .temperature = plan.temperature, .witnessed = all};
  policy.witness = [&](const Site& site, std::size_t lane) {
    if (plan.hear) plan.hear(site, lane);
    if (!site.law) return;
    auto& [shape, rule] = rules[site.address];
    if (rule.where.is_none() || shape != site.shape) {
      shape = site.shape;
      rule = plan.rule(site);
      rule.where = all;
    }
    policy.rules[0] = rule;
  };
  pass.population->advance(
      {.policy = &policy, .to_end = true, .log_weight = pass.log_weights, .sink = &pass.values});
  return pass;
}

Posterior Reruns::finish(std::string method, Pass pass) {
  const auto possible = [](double log_weight) { return log_weight > -kInfinity; };
  const auto first = std::ranges::find_if(pass.log_weights, possible);
  if (first == pass.log_weights.end()) {
    fail(Cause::ZeroWeight, "no run is possible; the last ended at ",
         pass.population->last_zero_weight());
  }
  // A run with no weight has no values either, so it takes those of another.
  if (!std::ranges::all_of(pass.log_weights, possible)) {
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
  return {.method = std::move(method),
          .engine = std::move(pass.engine),
          .draws = Draws(std::move(pass.values), weights_),
          .returns = pass.population->returns()};
}

Rule Reruns::delegate(std::shared_ptr<const Decider> decider,
                      const std::optional<Array>& values) const {
  return {.action = Action::Delegate,
          .value = values.value_or(0.0),
          .per_lane = values.has_value(),
          .decider = std::move(decider)};
}

Array Reruns::nothing(const Shape& shape) const {
  return Array::full(Shape{std::ssize(weights_)} + shape, kNaN);
}

}  // namespace worldfork::prediction

#include "worldfork/infer/exact.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "graph/program.hpp"
#include "infer/counts.hpp"
#include "trace/alternatives.hpp"
#include "trace/worlds/engine.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork {
namespace {

/// In a model that may draw for ever, n worlds hold n² sites; so one run may fork only this often,
/// and once more for each `kWorldsPerFork` of the limit.
constexpr std::size_t kForksOfAnyRun = 1000;
constexpr std::size_t kWorldsPerFork = 1000;
constexpr std::size_t kStepWork = 2000;
constexpr std::size_t kMostWorlds = std::size_t{1} << 30;

/// A depth-first walk, so that only the runs along one path wait at a time.
class Enumeration {
 public:
  Enumeration(std::shared_ptr<const Program> program, const Policy& policy,
              const ExactOptions& options)
      : max_worlds_(options.max_worlds),
        monitor_(options.progress),
        engine_(std::move(program), Selector::none(), options.limits, &monitor_) {
    const auto is_latent = [&policy](const Site& site) {
      return site.kind == SiteKind::Sample && policy.rule_for(site.address, site.kind) == nullptr;
    };
    engine_.configure({.policy = &policy, .to_end = true, .traced = true, .stops_at = is_latent});
  }

  std::vector<Completion> run() {
    follow({engine_.create({})}, nullptr);
    while (!forks_.empty()) {
      Fork& fork = forks_.back();
      const Rule rule{.action = Action::Constrain, .value = fork.values[fork.next++]};
      const bool last = fork.next == fork.values.size();
      Branch branch{last ? std::move(fork.at.run) : engine_.fork(*fork.at.run, {}),
                    fork.at.log_weight, fork.at.forks};
      if (last) forks_.pop_back();
      follow(std::move(branch), &rule);
    }
    if (ended_.empty()) {
      fail(Cause::ZeroWeight, "no run of the model is possible; the last lost its weight at ",
           engine_.last_zero_weight());
    }
    return std::move(ended_);
  }

  std::size_t worlds() const { return worlds_; }
  PopulationStats stats() const { return engine_.stats(); }

 private:
  struct Branch {
    std::unique_ptr<worlds::Run> run;
    double log_weight = 0;
    std::size_t forks = 0;
  };
  struct Fork {
    Branch at;
    Alternatives values;
    std::size_t next = 0;
  };

  /// Takes a run to its next latent or its end.
  void follow(Branch branch, const Rule* rule) {
    monitor_.poll(kStepWork);
    branch.log_weight += engine_.proceed(*branch.run, 0, rule);
    worlds::World& world = branch.run->world;
    if (world.words != 0) {
      fail(Cause::Unsupported,
           "the model draws from rng(), and randomness without a site cannot be enumerated: draw "
           "with sample instead");
    }
    if (world.status == worlds::Status::AtSite) {
      wait(std::move(branch));
      return;
    }
    ++monitor_.progress.done;
    if (world.status != worlds::Status::Finished) return;
    if (engine_.can_afford_audit()) engine_.audit(*branch.run);
    ended_.push_back({std::move(world.result), world.trace, branch.log_weight});
  }

  void wait(Branch branch) {
    const Site& site = *branch.run->world.site;
    check_parameters(site);
    Alternatives values(site, max_worlds_);
    if (values.size() == 0)
      fail(Cause::Numerical, describe(site), ": no value has any probability");
    worlds_ += values.size() - 1;
    branch.forks += values.size() > 1 ? 1 : 0;
    if (worlds_ > max_worlds_) {
      fail(Cause::Limit, describe(site.address, site.location), ": the model has more than ",
           max_worlds_, " worlds; raise max_worlds, or use a sampler");
    }
    if (branch.forks > kForksOfAnyRun + max_worlds_ / kWorldsPerFork) {
      fail(Cause::Limit, describe(site.address, site.location), ": one run has forked ",
           branch.forks, " times; if the model has finitely many worlds, raise max_worlds");
    }
    forks_.push_back({std::move(branch), std::move(values)});
  }

  std::size_t max_worlds_;
  std::size_t worlds_ = 1;
  Monitor monitor_;
  worlds::Engine engine_;  // before the runs, so that it outlives them
  std::vector<Fork> forks_;
  std::vector<Completion> ended_;
};

void check(const ExactOptions& options) {
  if (options.max_worlds < 1 || options.max_worlds > kMostWorlds) {
    fail(Cause::Option, "max_worlds must be from 1 to ", kMostWorlds, ", not ", options.max_worlds);
  }
  const auto gives_a_value = [](const Rule& rule) {
    return (rule.action == Action::Constrain || rule.action == Action::Intervene) && !rule.per_lane;
  };
  if (options.policy.kernel || !std::ranges::all_of(options.policy.rules, gives_a_value)) {
    fail(Cause::Option, "exact draws nothing, so its policy may only constrain and intervene");
  }
}

}  // namespace

Posterior exact(std::shared_ptr<const Program> program, const ExactOptions& options) {
  check(options);
  Mentions mentions;
  const Policy policy = mentions.track(options.policy);
  const Selector keep = mentions.track(options.keep, "keep");
  Enumeration enumeration(std::move(program), policy, options);
  std::vector<Completion> runs = enumeration.run();

  const double log_scale = std::ranges::max_element(runs, {}, &Completion::log_weight)->log_weight;
  Monitor monitor(options.progress);
  monitor.progress.done = enumeration.worlds();
  Ancestry sites(runs.size(), options.limits.memory);
  std::vector<double> weights;
  Returns returns;
  for (Completion& run : runs) {
    monitor.poll(kStepWork);
    for (const Entry* entry : run.trace.entries()) {
      const bool has_value =
          entry->kind == SiteKind::Sample || entry->kind == SiteKind::Deterministic;
      if (!has_value || !keep(entry->address, entry->kind)) continue;
      sites.put(static_cast<Lane>(weights.size()), entry->address, entry->kind, entry->value);
    }
    run.trace = {};
    weights.push_back(std::exp(run.log_weight - log_scale));
    returns.objects.push_back(std::move(run.value));
  }
  mentions.check();
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  return {.method = "exact",
          .engine = "worlds",
          .draws = Draws(std::move(sites), std::move(weights)),
          .returns = std::move(returns),
          .evidence_estimate = log_scale + std::log(total),
          .stats = {{"worlds", counted(enumeration.worlds())},
                    {"missing", counted(enumeration.stats().missing)},
                    {"replayed_sites", counted(enumeration.stats().replayed_sites)}}};
}

Posterior exact(std::shared_ptr<const Graph> graph, const ExactOptions& options) {
  const std::size_t leaves = graph->returns.size();
  Posterior posterior = exact(graph_program(std::move(graph)), options);
  posterior.engine = "graph";
  const std::vector<std::any> runs = std::exchange(posterior.returns.objects, {});
  for (std::size_t leaf = 0; leaf < leaves; ++leaf) {
    std::vector<Expr> rows;
    rows.reserve(runs.size());
    for (const std::any& run : runs) {
      rows.emplace_back(std::any_cast<const std::vector<Array>&>(run)[leaf]);
    }
    posterior.returns.leaves.push_back(stack(rows).array());
  }
  return posterior;
}

}  // namespace worldfork

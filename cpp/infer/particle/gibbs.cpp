// The chains that are built on conditional SMC.
// IPMCMC departs from its paper in giving one retained run as each draw, not every particle.
#include <algorithm>
#include <atomic>
#include <deque>

#include "infer/chains.hpp"
#include "infer/particle/chains.hpp"
#include "infer/particle/interaction.hpp"
#include "infer/particle/node.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/infer/particle_gibbs.hpp"

namespace worldfork {
namespace particle {
namespace {

constexpr std::size_t kStageWork = 300, kLaneWork = 5;  // nanoseconds
constexpr const char* kEvidence = "log_evidence";
constexpr double kPoorUpdateRate = 0.02;
constexpr std::size_t kFewestDrawsToJudge = 100;

struct Scheme {
  std::string method;
  bool samples_ancestors = false;
  std::size_t nodes = 1;
  std::size_t conditional = 1;
  RunNodes run_nodes{};
};

using Latents = std::span<const std::pair<Address, Array>>;

bool same_values(Latents a, Latents b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return std::ranges::equal(x.second.elements(), y.second.elements());
  });
}

/// The node of another thread.
struct Helper {
  Helper(const Scheme& scheme, const Model& model, const SmcOptions& options,
         const std::atomic<bool>& stopped)
      : monitor([&stopped](const Progress&) {
          if (stopped) throw Stopped{};
        }),
        node(scheme.method, scheme.samples_ancestors, model, options, monitor) {
    node.trust_names();
  }

  Monitor monitor;
  Node node;
};

class Gibbs final : public Chain {
 public:
  Gibbs(const Scheme& scheme, const Model& model, const SmcOptions& options, const Origin& origin)
      : scheme_(scheme),
        model_(model),
        options_(options),
        monitor_(origin.monitor),
        chance_(origin.key),
        node_(scheme.method, scheme.samples_ancestors, model, options, monitor_),
        retained_(scheme.conditional),
        drawn_(scheme.nodes),
        log_evidences_(scheme.nodes) {
    if (origin.saved != nullptr) {
      retained_ = saved_trajectories(*origin.saved, retained_.size());
    } else {
      for (Trajectory& trajectory : retained_) node_.start(chance_.key(), trajectory);
    }
    path_ =
        std::make_shared<const Path>(node_.follower().replay(retained_[0], chance_.key(), nullptr));
  }

  void save(ChainState& state) const override { save_trajectories(retained_, state); }

  void step(Key key, bool warming) override {
    chance_ = Chance(key);
    if (scheme_.run_nodes) {
      send_nodes(chance_.key());
    } else {
      run_nodes(chance_.key());
    }
    const std::vector<std::size_t> held = choose_nodes(log_evidences_, retained_.size(), chance_);
    const std::size_t shown = chance_.index(held.size());
    if (!warming) compare(retained_[shown], drawn_[held[shown]]);
    for (std::size_t j = 0; j < held.size(); ++j) std::swap(retained_[j], drawn_[held[j]]);
    if (warming) return;
    path_ = std::make_shared<const Path>(
        node_.follower().replay(retained_[shown], chance_.key(), path_.get()));
  }

  std::shared_ptr<const Path> path() const override { return path_; }
  std::vector<Figure> figures() const override { return {{"update_rate", update_rate_}}; }

  void report(Posterior& posterior) const override {
    PopulationStats runs = node_.runs();
    if (judged_ >= kFewestDrawsToJudge &&
        static_cast<double>(first_updates_) < kPoorUpdateRate * static_cast<double>(judged_)) {
      runs.warnings.push_back(
          text("the model's first latents hardly ever changed, so the chains have not mixed: ",
               "use more particles", scheme_.samples_ancestors ? "" : " or pgas",
               "; for fixed parameters of a long series, use pmmh"));
    }
    report_runs(posterior, runs);
    if (node_.ancestors_drawn() == 0) return;
    Array& lookahead = posterior.stats["lookahead"];
    lookahead =
        lookahead.item() + static_cast<double>(node_.stages_scored()) /
                               static_cast<double>(node_.ancestors_drawn() * posterior.chains);
  }

 private:
  void run_nodes(Key key) {
    const std::size_t work =
        retained_[0].stages.size() * (kStageWork + options_.particles * kLaneWork);
    const std::size_t workers =
        std::min(workers_for(monitor_.executor, work * scheme_.nodes), scheme_.nodes);
    while (helpers_.size() + 1 < workers)
      helpers_.emplace_back(scheme_, model_, options_, stopped_);
    const auto run = [&](std::size_t index, std::size_t worker) {
      Node& node = worker == 0 ? node_ : helpers_[worker - 1].node;
      Trajectory* retained = index < retained_.size() ? &retained_[index] : nullptr;
      try {
        if (!stopped_) log_evidences_[index] = node.run(key.split(index), retained, drawn_[index]);
      } catch (const Stopped&) {
        return;
      } catch (...) {
        stopped_ = true;
        throw;
      }
    };
    for_each_part(monitor_.executor, workers, scheme_.nodes, run);
  }

  void send_nodes(Key key) {
    std::vector<ChainState> tasks(scheme_.nodes);
    for (std::size_t index = 0; index < tasks.size(); ++index) {
      tasks[index].key = key.split(index);
      if (index < retained_.size()) save_trajectories({&retained_[index], 1}, tasks[index]);
    }
    const std::vector<ChainState> results = scheme_.run_nodes(tasks, monitor_);
    for (std::size_t index = 0; index < tasks.size(); ++index) {
      const ChainState& result = results.at(index);
      log_evidences_[index] =
          result.runs.empty() ? -kInfinity : saved_numbers(result.tuning, kEvidence, 1)[0];
      if (!result.runs.empty()) drawn_[index] = std::move(saved_trajectories(result, 1)[0]);
    }
  }

  void compare(const Trajectory& before, const Trajectory& after) {
    double stages = 0, changed = 0;
    for (std::size_t index = 0; index < std::max(before.stages.size(), after.stages.size());
         ++index) {
      const Latents was = before.latents(index), is = after.latents(index);
      if (was.empty() && is.empty()) continue;
      const bool same = same_values(was, is);
      changed += same ? 0 : 1;
      // A discrete latent may rightly keep one value.
      const auto is_real = [](const auto& latent) { return latent.second.dtype() == DType::Real; };
      if (stages++ > 0 || std::ranges::none_of(is, is_real)) continue;
      ++judged_;
      first_updates_ += same ? 0 : 1;
    }
    update_rate_ = changed / std::max(stages, 1.0);
  }

  const Scheme& scheme_;
  const Model& model_;
  const SmcOptions& options_;
  Monitor& monitor_;
  Chance chance_;
  Node node_;
  std::atomic<bool> stopped_ = false;
  std::deque<Helper> helpers_;

  std::vector<Trajectory> retained_;
  std::vector<Trajectory> drawn_;  // by node, as is the next
  std::vector<double> log_evidences_;
  std::shared_ptr<const Path> path_;

  double update_rate_ = 0;
  std::size_t judged_ = 0, first_updates_ = 0;
};

Posterior run(const Scheme& scheme, const Model& model, const SmcOptions& filter,
              const ParticleChains& chains) {
  const SmcOptions defaults;
  if (filter.resample_threshold != defaults.resample_threshold ||
      filter.resampling != defaults.resampling) {
    fail(Cause::Option, scheme.method,
         " resamples multinomially at every barrier, and takes no resampling options");
  }
  if (filter.smcp3.bind)
    fail(Cause::Option, scheme.method, " cannot weigh its retained run under smcp3 moves");
  if (filter.particles < 2)
    fail(Cause::Option, scheme.method, " needs at least 2 particles: one is the retained run");
  return run_chains(scheme.method, model, filter, chains, [&](const Origin& origin) {
    return std::make_unique<Gibbs>(scheme, model, filter, origin);
  });
}

}  // namespace
}  // namespace particle

Posterior particle_gibbs(const Model& model, const SmcOptions& filter,
                         const ParticleChains& chains) {
  return particle::run({.method = "particle_gibbs"}, model, filter, chains);
}

Posterior pgas(const Model& model, const SmcOptions& filter, const ParticleChains& chains) {
  // Samples then leave a C++ model's stack as they do when a future is scored, where they are
  // witnessed too. An inlined draw would leave words behind that keep the candidates apart.
  SmcOptions witnessed = filter;
  if (witnessed.policy.witnessed.is_none()) {
    witnessed.policy.witnessed = Selector::kind(SiteKind::Sample);
    witnessed.policy.witness = [](const Site& /*site*/, std::size_t /*lane*/) {};
  }
  return particle::run({.method = "pgas", .samples_ancestors = true}, model, witnessed, chains);
}

Posterior ipmcmc(const Model& model, const IpmcmcOptions& options, const SmcOptions& filter,
                 const ParticleChains& chains) {
  const std::size_t conditional = options.conditional.value_or(options.nodes / 2);
  if (conditional == 0 || conditional >= options.nodes) {
    fail(Cause::Option, "conditional must be at least 1 and less than nodes, not ", conditional,
         " of ", options.nodes);
  }
  constexpr std::size_t kBytesPerNode = 4096;
  if (options.nodes > filter.limits.memory / kBytesPerNode) {
    fail(Cause::Limit, options.nodes, " nodes do not fit in ", filter.limits.memory,
         " bytes: use fewer, or raise the limit memory");
  }
  return particle::run({.method = "ipmcmc",
                        .nodes = options.nodes,
                        .conditional = conditional,
                        .run_nodes = options.run_nodes},
                       model, filter, chains);
}

ChainState ipmcmc_node(const Model& model, const SmcOptions& filter, const ChainState& task) {
  ThreadedMonitor monitor(filter);
  particle::Node node("ipmcmc", false, model, filter, monitor);
  node.trust_names();
  std::vector<particle::Trajectory> retained;
  if (!task.runs.empty()) retained = particle::saved_trajectories(task, 1);
  particle::Trajectory drawn;
  const double log_evidence =
      node.run(task.key, retained.empty() ? nullptr : retained.data(), drawn);
  ChainState result;
  if (log_evidence == -kInfinity) return result;
  particle::save_trajectories({&drawn, 1}, result);
  result.tuning[particle::kEvidence] = {log_evidence};
  return result;
}

}  // namespace worldfork

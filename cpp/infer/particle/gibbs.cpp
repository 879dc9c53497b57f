// Conditional SMC and the chains that are built on it. The retained run has no fixed slot: it takes
// its place among the sorted ancestors, which changes nothing, since lanes are exchangeable.
// With moves, the chain's state is a record of latents and noise (see trajectory.cpp); or, with a
// reversible kernel and no ancestor sampling, the run alone, which is unwound before each filter.
// IPMCMC departs from its paper in giving one retained run as each draw, not every particle.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "infer/particle/chains.hpp"
#include "infer/particle/unwinding.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/infer/particle_gibbs.hpp"

namespace worldfork {
namespace particle {
namespace {

constexpr std::size_t kMostStarts = 100;
constexpr double kPoorUpdateRate = 0.02;
constexpr std::size_t kFewestDrawsToJudge = 100;

struct Scheme {
  std::string method;
  bool samples_ancestors = false;
  std::size_t nodes = 1;
  std::size_t conditional = 1;
};

using Latents = std::span<const std::pair<Address, Array>>;

bool same_values(Latents a, Latents b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return std::ranges::equal(x.second.elements(), y.second.elements());
  });
}

SmcOptions without_moves(SmcOptions options) {
  options.rejuvenate = {};
  options.anchors = Selector::all();
  options.lag = 0;
  return options;
}

class Gibbs final : public Chain {
 public:
  Gibbs(const Scheme& scheme, const Model& model, const SmcOptions& options, const Origin& origin)
      : scheme_(scheme),
        model_(model),
        options_(with_names_checked(options)),
        filter_(for_stages(scheme.method, options)),
        monitor_(origin.monitor),
        unwinds_(options.rejuvenate.reversible && !scheme.samples_ancestors),
        replayed_(unwinds_ ? without_moves(options_) : options_),
        chance_(origin.key),
        follower_(scheme.method, model, replayed_, monitor_),
        unwinder_(model, options_, monitor_),
        retained_(scheme.conditional),
        drawn_(scheme.nodes),
        log_evidences_(scheme.nodes) {
    if (origin.saved != nullptr) {
      retained_ = saved_trajectories(*origin.saved, retained_.size());
    } else {
      for (Trajectory& trajectory : retained_) start(trajectory);
    }
    path_ = std::make_shared<const Path>(follower_.replay(retained_[0], chance_.key(), nullptr));
  }

  void save(ChainState& state) const override { save_trajectories(retained_, state); }

  void step(Key key, bool warming) override {
    chance_ = Chance(key);
    for (Trajectory& trajectory : retained_) trajectory.padding = chance_.key();
    for (std::size_t node = 0; node < scheme_.nodes; ++node) {
      const Trajectory* retained = node < retained_.size() ? &retained_[node] : nullptr;
      Trajectory unwound;
      if (retained != nullptr && unwinds_)
        retained = &(unwound = unwinder_.unwind(*retained, chance_));
      log_evidences_[node] = filter(retained, drawn_[node]);
    }
    const std::vector<std::size_t> held = choose_nodes();
    const std::size_t shown = chance_.index(held.size());
    if (!warming) compare(retained_[shown], drawn_[held[shown]]);
    for (std::size_t j = 0; j < held.size(); ++j) std::swap(retained_[j], drawn_[held[j]]);
    if (warming) return;
    path_ = std::make_shared<const Path>(
        follower_.replay(retained_[shown], chance_.key(), path_.get()));
  }

  std::shared_ptr<const Path> path() const override { return path_; }
  std::vector<Figure> figures() const override { return {{"update_rate", update_rate_}}; }

  void report(Posterior& posterior) const override {
    PopulationStats runs = runs_;
    if (judged_ >= kFewestDrawsToJudge &&
        static_cast<double>(first_updates_) < kPoorUpdateRate * static_cast<double>(judged_)) {
      runs.warnings.push_back(
          text("the model's first latents hardly ever changed, so the chains have not mixed: ",
               "use more particles", scheme_.samples_ancestors ? "" : " or pgas",
               "; for fixed parameters of a long series, use pmmh"));
    }
    report_runs(posterior, runs);
    if (ancestors_drawn_ == 0) return;
    Array& lookahead = posterior.stats["lookahead"];
    lookahead = lookahead.item() + static_cast<double>(follower_.stages_scored()) /
                                       static_cast<double>(ancestors_drawn_ * posterior.chains);
  }

 private:
  void start(Trajectory& trajectory) {
    for (std::size_t attempt = 0; attempt < kMostStarts; ++attempt) {
      if (filter(nullptr, trajectory) > -kInfinity) return;
    }
    fail(Cause::ZeroWeight, "no start was found in ", kMostStarts, " filters of ",
         filter_.particles, " particles; the last lost its weight at ", last_zero_,
         ". Use more particles");
  }

  /// One filter, conditional unless `retained` is null. Returns its log evidence, and unless that
  /// is -inf draws one of its runs.
  double filter(const Trajectory* retained, Trajectory& drawn) {
    Sweep sweep(model_, filter_, chance_.key(), monitor_, Sweep::Purpose::Stages);
    Pins pins{.lane = 0};
    if (retained != nullptr) sweep.pin(pins);
    for (std::size_t stage = 0;; ++stage) {
      if (retained != nullptr) pins.values = retained->latents(stage);
      const bool at_barrier = sweep.try_advance();
      if (retained != nullptr && sweep.log_weights()[*pins.lane] == -kInfinity)
        follower_.fail_to_repeat();
      if (!at_barrier) break;
      if (retained == nullptr) {
        sweep.resample(sweep.draw_ancestors(Resampling::Multinomial, filter_.particles));
      } else {
        pins.lane = resample_around(sweep, static_cast<Lane>(*pins.lane), *retained, stage + 1);
      }
      if (filter_.rejuvenate.bind) move(sweep, retained, static_cast<Lane>(*pins.lane), stage + 1);
    }
    if (sweep.extinct()) {
      if (!started_) last_zero_ = sweep.population().last_zero_weight();
      return -kInfinity;
    }
    if (!started_) sweep.check_names();
    if (unwinds_) sweep.settle_paths();
    read_trajectory(sweep.paths(), static_cast<Lane>(chance_.pick(sweep.weights())), drawn);
    if (unwinds_) drawn = unwinder_.divide(drawn.stages[0].latents, chance_.key());
    runs_ = sweep.population().stats();
    if (!std::exchange(started_, true)) {
      filter_ = options_;
      filter_.keep = Selector::kind(SiteKind::Sample);
    }
    return sweep.log_evidence();
  }

  /// The moves before `stage`. If there is a retained run, it is in `lane`.
  void move(Sweep& sweep, const Trajectory* retained, Lane lane, std::size_t stage) {
    if (!unwinds_) {
      std::optional<std::pair<std::size_t, Key>> kept;
      if (retained != nullptr) kept.emplace(lane, retained->noise(stage));
      return move_and_record(sweep, chance_, kept);
    }
    std::vector<Lane> others(filter_.particles);
    std::iota(others.begin(), others.end(), 0);
    if (retained != nullptr) others.erase(others.begin() + lane);
    sweep.rejuvenate([this](Lane /*lane*/) { return chance_.key(); }, others);
    if (retained == nullptr || stage >= retained->stages.size()) return;
    unwinder_.land(sweep.population(), lane, retained->stages[stage], chance_);
  }

  /// The other lanes draw their ancestors from all. Returns the retained run's new lane.
  std::size_t resample_around(Sweep& sweep, Lane parent, const Trajectory& future,
                              std::size_t first) {
    if (scheme_.samples_ancestors) {
      parent =
          follower_.draw_ancestor(sweep.population(), sweep.log_weights(), future, first, chance_);
      ++ancestors_drawn_;
    }
    const std::span<const Lane> others =
        sweep.draw_ancestors(Resampling::Multinomial, filter_.particles - 1);
    const auto place = std::ranges::lower_bound(others, parent) - others.begin();
    ancestors_.assign(others.begin(), others.end());
    ancestors_.insert(ancestors_.begin() + place, parent);
    sweep.resample(ancestors_);
    return static_cast<std::size_t>(place);
  }

  /// Each retained run in turn moves to a node that no other holds, in proportion to its evidence.
  std::vector<std::size_t> choose_nodes() {
    std::vector<std::size_t> held(retained_.size());
    std::iota(held.begin(), held.end(), 0);
    std::vector<double> weights(scheme_.nodes);
    for (std::size_t& node : held) {
      std::vector<double> open = log_evidences_;
      for (const std::size_t other : held) {
        if (other != node) open[other] = -kInfinity;
      }
      weight_kernels().exponentiate(open.data(), weights.data(), open.size());
      node = chance_.pick(weights);
    }
    return held;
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
  SmcOptions options_;  // the user's
  SmcOptions filter_;
  Monitor& monitor_;
  bool unwinds_;
  SmcOptions replayed_;  // under which a retained trajectory gives its run
  Chance chance_;
  Follower follower_;
  Unwinder unwinder_;

  std::vector<Trajectory> retained_;
  std::vector<Trajectory> drawn_;  // by node, as is the next
  std::vector<double> log_evidences_;
  std::vector<Lane> ancestors_;
  std::shared_ptr<const Path> path_;

  bool started_ = false;  // whether a filter has checked the names in the options
  std::string last_zero_;
  PopulationStats runs_;
  double update_rate_ = 0;
  std::size_t judged_ = 0, first_updates_ = 0, ancestors_drawn_ = 0;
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
  return particle::run({.method = "pgas", .samples_ancestors = true}, model, filter, chains);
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
  return particle::run({.method = "ipmcmc", .nodes = options.nodes, .conditional = conditional},
                       model, filter, chains);
}

}  // namespace worldfork

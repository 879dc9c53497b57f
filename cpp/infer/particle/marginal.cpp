// PMMH and PIMH (Andrieu, Doucet and Holenstein 2010). A filter with the parameters constrained to
// θ estimates p(θ, data) without bias, and that estimate stands in for the density in the
// Metropolis-Hastings ratio. The current one is kept until a move is accepted, except in the first
// half of an adaptive warm-up: far from the mode the estimates are so noisy that a lucky one would
// hold the chain there. PIMH is the case of no parameters.
//
// A saved chain holds no path, but the key of the filter that drew it, which then runs again.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "infer/chains.hpp"
#include "infer/particle/chains.hpp"
#include "infer/particle/parameters.hpp"
#include "infer/particle/walk.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace particle {
namespace {

constexpr std::size_t kMostUsesOfEstimate = 4;
constexpr std::uint64_t kHalfWord = std::uint64_t{1} << 32U;

bool run(Sweep& sweep) {
  while (sweep.try_advance()) sweep.resample_if_degenerate();
  return !sweep.extinct();
}

class Independent : public Chain {
 public:
  Independent(const Model& model, SmcOptions filter, const Origin& origin)
      : model_(model), filter_(std::move(filter)), monitor_(origin.monitor), chance_(origin.key) {}

  void start() {
    for (std::size_t attempt = 0; attempt < kMostStarts; ++attempt) {
      if (begin(filter_, chance_.key())) {
        filter_ = with_names_checked(filter_);
        return;
      }
    }
    fail_to_start();
  }

  void resume(const ChainState& state) {
    repeat_filter(filter_, state.tuning);
    filter_ = with_names_checked(filter_);
  }

  void step(Key key, bool /*warming*/) override {
    chance_ = Chance(key);
    attempt(filter_, 0);
  }
  void save(ChainState& state) const override {
    state.tuning[{"log_evidence"}] = {log_evidence_};
    state.tuning[{"filter_key"}] = {static_cast<double>(filter_key_.value >> 32U),
                                    static_cast<double>(filter_key_.value % kHalfWord)};
  }
  std::shared_ptr<const Path> path() const override { return path_; }
  std::vector<Figure> figures() const override {
    return {{"lp", log_evidence_}, {"accepted", accepted_ ? 1.0 : 0.0, DType::Bool}};
  }

  void report(Posterior& posterior) const override {
    report_runs(posterior, runs_);
    if (posterior.stats.contains("acceptance_rate")) return;
    const auto accepted = posterior.draw_stats["accepted"].elements();
    const double count = std::accumulate(accepted.begin(), accepted.end(), 0.0);
    const auto proposed = static_cast<double>(accepted.size());
    posterior.stats["acceptance_rate"] = count / proposed;
    warn_of_rejections(posterior, count, proposed);
  }

 protected:
  /// Takes a filter's estimate and one of its runs as the state, if it has weight.
  bool begin(const SmcOptions& options, Key key) {
    Sweep sweep(model_, options, key.split(0), monitor_);
    if (!run(sweep)) {
      last_zero_ = sweep.population().last_zero_weight();
      return false;
    }
    sweep.check_names();
    take(sweep, key);
    return true;
  }

  /// Rounding or randomness of the model's own may make it another filter, which may even die.
  void repeat_filter(const SmcOptions& options, const Tuning& saved) {
    Key key;
    for (const double half : saved_numbers(saved, {"filter_key"}, 2))
      key.value = key.value * kHalfWord + static_cast<std::uint64_t>(std::clamp(half, 0.0, 0x1p32));
    for (std::size_t attempt = 1; !begin(options, key); key = key.split(2)) {
      if (++attempt > kMostStarts) fail_to_start();
    }
    log_evidence_ = saved_numbers(saved, {"log_evidence"}, 1)[0];
  }

  /// `log_correction` is the log ratio's share beside the estimates. Returns the new estimate.
  double attempt(const SmcOptions& options, double log_correction) {
    accepted_ = false;
    if (!std::isfinite(log_correction)) return -kInfinity;
    const Key key = chance_.key();
    Sweep sweep(model_, options, key.split(0), monitor_);
    run(sweep);
    const double log_ratio = sweep.log_evidence() - log_evidence_ + log_correction;
    accepted_ = chance_.accepts(log_ratio);
    if (accepted_) take(sweep, key);
    return sweep.log_evidence();
  }

  [[noreturn]] void fail_to_start(const char* advice = "") const {
    refuse_start(filter_.particles, last_zero_, advice);
  }

  const Model& model_;
  SmcOptions filter_;
  Monitor& monitor_;
  Chance chance_;
  std::shared_ptr<const Path> path_;
  double log_evidence_ = -kInfinity;
  bool accepted_ = false;
  std::string last_zero_;

 private:
  void take(Sweep& sweep, Key key) {
    Chance chance(key.split(1));
    path_ = std::make_shared<const Path>(draw_path(sweep, chance, path_.get()));
    log_evidence_ = sweep.log_evidence();
    filter_key_ = key;
    runs_ = sweep.population().stats();
  }

  PopulationStats runs_;
  Key filter_key_;  // of the current estimate and path
};

class Marginal final : public Independent {
 public:
  Marginal(const Model& model, const PmmhOptions& options, const SmcOptions& filter,
           const Origin& origin)
      : Independent(model, filter, origin),
        step_size_(options.step_size),
        parameters_(options.parameters, filter.policy) {
    // Each accepted run shows that it reached the parameters; the result drops them again.
    if (!filter.keep.is_all()) filter_.keep = filter.keep | parameters_.selector();
    filter_.policy.pardons = &pardons_;
    filter_.policy.witnessed = parameters_.selector();
    filter_.policy.witness = [this](const Site& site, std::size_t) { parameters_.hear(site); };
  }

  /// A pilot filter draws the parameters with the states. One of its runs gives the first θ.
  void start_from(const SiteValues& init, std::size_t warmup) {
    for (std::size_t attempt = 0; attempt < kMostStarts; ++attempt) {
      if (!pilot(init)) continue;
      values_ = parameters_.values_in(*path_);
      const std::vector<double> theta = parameters_.locate(values_, chance_.rng());
      if (!std::ranges::all_of(theta, [](double x) { return std::isfinite(x); })) {
        last_zero_ = "a parameter on the edge of its support";
        continue;
      }
      if (!begin(pinned(values_), chance_.key())) continue;
      parameters_.close();
      filter_ = with_names_checked(filter_);
      check_coordinates(theta.size(), filter_.limits.memory);
      walk_.emplace(theta.size(), step_size_.value_or(kFirstStepSize), warmup);
      loose_steps_ = warmup / 2;
      pardons_.count = 0;
      return;
    }
    if (pardons_.count == 0) fail_to_start(", or give init");
    fail(Cause::Numerical, "no start was found in ", kMostStarts, " filters: ", pardons_.first);
  }

  void resume_from(const ChainState& state) {
    SmcOptions options = filter_;
    for (const auto& [address, value] : saved_runs(state, 1)[0]) {
      const auto is_own = [own = address](const Address& other, SiteKind) { return other == own; };
      options.policy.rules.push_back({.where = Selector::where(is_own), .value = value});
    }
    repeat_filter(options, state.tuning);
    parameters_.close();
    parameters_.restore(state);
    values_ = parameters_.values_in(*path_);
    filter_ = with_names_checked(filter_);
    walk_.emplace(parameters_.locate(values_, chance_.rng()).size(), kFirstStepSize, 0);
    walk_->restore(state.tuning);
    pardons_.count = 0;
  }

  void save(ChainState& state) const override {
    Independent::save(state);
    parameters_.save(values_, state);
    walk_->save(state.tuning);
  }

  void step(Key key, bool warming) override {
    chance_ = Chance(key);
    const bool tuning = warming && !step_size_;
    if (loose_steps_ > 0) --loose_steps_;
    if (tuning && uses_left_ == 0) {  // a step of length zero
      const double held = log_evidence_;
      if (loose_steps_ > 0) log_evidence_ = std::numeric_limits<double>::lowest();
      fresh_estimate_ = attempt(pinned(values_), 0);
      if (!accepted_) log_evidence_ = held;
      uses_left_ = kMostUsesOfEstimate;
    } else {
      move(tuning);
    }
    if (accepted_) values_ = parameters_.values_in(*path_);
  }

  std::vector<double> position() const override {
    std::vector<double> all;
    for (const Array& value : values_)
      all.insert(all.end(), value.data(), value.data() + value.size());
    return all;
  }

  void report(Posterior& posterior) const override {
    Independent::report(posterior);
    report_pardons(posterior, pardons_);
  }

 private:
  SmcOptions pinned(const Values& values) const {
    SmcOptions options = filter_;
    parameters_.pin(values, options.policy);
    return options;
  }

  void move(bool tuning) {
    const auto [to, values, log_jacobians] =
        parameters_.propose(values_, chance_.rng(), [&](std::vector<double> theta) {
          return walk_->step(std::move(theta), chance_.rng(), tuning);
        });
    const double reference = fresh_estimate_ > -kInfinity ? fresh_estimate_ : log_evidence_;
    const double estimate = attempt(pinned(values), log_jacobians);
    if (!tuning) return;
    if (estimate > -kInfinity) {
      walk_->tune_scale(estimate - reference + log_jacobians);
    } else if (fresh_estimate_ > -kInfinity) {  // two dead filters say nothing of the step
      walk_->tune_scale(-kInfinity);
    }
    uses_left_ = accepted_ ? 0 : uses_left_ - 1;
    if (accepted_) walk_->visit(to);
  }

  bool pilot(const SiteValues& init) {
    SmcOptions options = filter_;
    Mentions mentions;
    for (const auto& [address, value] : init) {
      if (!parameters_.selector()(address, SiteKind::Sample)) {
        fail(Cause::Option, "init names ", address, ", which is not among the parameters");
      }
      const Selector where = mentions.track(Selector::addresses({address}), "init");
      options.policy.rules.push_back({.where = where, .value = value});
    }
    // An improper prior is met only when a run tries to draw from it.
    for (std::size_t improper = parameters_.pin_improper(chance_.rng(), options.policy);;) {
      try {
        if (!begin(options, chance_.key())) return false;
        mentions.check();
        return true;
      } catch (const Error& error) {
        if (error.cause() != Cause::Unsupported) throw;
        const std::size_t known = improper;
        improper = parameters_.pin_improper(chance_.rng(), options.policy);
        if (improper == known) throw;
      }
    }
  }

  std::optional<double> step_size_;
  Parameters parameters_;
  Pardons pardons_;
  Values values_;
  std::optional<AdaptiveWalk> walk_;
  double fresh_estimate_ = 0;  // at the current parameters, for tuning only
  std::size_t uses_left_ = 0;
  std::size_t loose_steps_ = 0;  // during which a fresh estimate always replaces the current one
};

}  // namespace
}  // namespace particle

Posterior pmmh(const Model& model, const PmmhOptions& options, const SmcOptions& filter,
               const ParticleChains& chains) {
  particle::check_plain("pmmh", filter);
  particle::check_step_size(options.step_size);
  check_starts(options.init, chains.chains, !chains.resume.empty());
  return particle::run_chains("pmmh", model, filter, chains, [&](const particle::Origin& origin) {
    auto chain = std::make_unique<particle::Marginal>(model, options, filter, origin);
    origin.saved != nullptr
        ? chain->resume_from(*origin.saved)
        : chain->start_from(start_of(options.init, origin.index), chains.warmup);
    return chain;
  });
}

Posterior pimh(const Model& model, const SmcOptions& filter, const ParticleChains& chains) {
  particle::check_plain("pimh", filter);
  return particle::run_chains("pimh", model, filter, chains, [&](const particle::Origin& origin) {
    auto chain = std::make_unique<particle::Independent>(model, filter, origin);
    origin.saved != nullptr ? chain->resume(*origin.saved) : chain->start();
    return chain;
  });
}

}  // namespace worldfork

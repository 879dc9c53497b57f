// PMMH and PIMH (Andrieu, Doucet and Holenstein 2010). A filter with the parameters constrained to
// θ estimates p(θ, data) without bias, and that estimate stands in for the density in the
// Metropolis-Hastings ratio. The current one is kept until a move is accepted, except in the first
// half of an adaptive warm-up: far from the mode the estimates are so noisy that a lucky one would
// hold the chain there. PIMH is the case of no parameters.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "infer/particle/chains.hpp"
#include "infer/particle/parameters.hpp"
#include "infer/particle/walk.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace particle {
namespace {

constexpr std::size_t kMostStarts = 100;
constexpr double kFirstStepSize = 0.1;
constexpr std::size_t kMostUsesOfEstimate = 4;

bool run(Sweep& sweep) {
  while (sweep.try_advance()) sweep.resample_if_degenerate();
  return !sweep.extinct();
}

class Independent : public Chain {
 public:
  Independent(const Model& model, SmcOptions filter, Key key, Monitor& monitor)
      : model_(model), filter_(std::move(filter)), monitor_(monitor), chance_(key) {}

  void start() {
    for (std::size_t attempt = 0; attempt < kMostStarts; ++attempt) {
      if (begin(filter_)) {
        filter_ = with_names_checked(filter_);
        return;
      }
    }
    fail_to_start();
  }

  void step(bool /*warming*/) override { attempt(filter_, 0); }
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
  bool begin(const SmcOptions& options) {
    Sweep sweep(model_, options, chance_.key(), monitor_);
    if (!run(sweep)) {
      last_zero_ = sweep.population().last_zero_weight();
      return false;
    }
    sweep.check_names();
    take(sweep);
    return true;
  }

  /// `log_correction` is the log ratio's share beside the estimates. Returns the new estimate.
  double attempt(const SmcOptions& options, double log_correction) {
    accepted_ = false;
    if (!std::isfinite(log_correction)) return -kInfinity;
    Sweep sweep(model_, options, chance_.key(), monitor_);
    run(sweep);
    const double log_ratio = sweep.log_evidence() - log_evidence_ + log_correction;
    accepted_ = chance_.accepts(log_ratio);
    if (accepted_) take(sweep);
    return sweep.log_evidence();
  }

  [[noreturn]] void fail_to_start(const char* advice = "") const {
    fail(Cause::ZeroWeight, "no start was found in ", kMostStarts, " filters of ",
         filter_.particles, " particles; the last lost its weight at ", last_zero_,
         ". Use more particles", advice);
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
  void take(Sweep& sweep) {
    log_evidence_ = sweep.log_evidence();
    path_ = std::make_shared<const Path>(draw_path(sweep, chance_, path_.get()));
    runs_ = sweep.population().stats();
  }

  PopulationStats runs_;
};

class Marginal final : public Independent {
 public:
  Marginal(const Model& model, const PmmhOptions& options, const SmcOptions& filter, Key key,
           Monitor& monitor)
      : Independent(model, filter, key, monitor),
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
      if (!begin(pinned(values_))) continue;
      parameters_.close();
      filter_ = with_names_checked(filter_);
      walk_.emplace(theta.size(), step_size_.value_or(kFirstStepSize), warmup);
      loose_steps_ = warmup / 2;
      pardons_.count = 0;
      return;
    }
    if (pardons_.count == 0) fail_to_start(", or give init");
    fail(Cause::Numerical, "no start was found in ", kMostStarts, " filters: ", pardons_.first);
  }

  void step(bool warming) override {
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
        if (!begin(options)) return false;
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
  const std::vector<SiteValues>& init = options.init;
  if (init.size() > 1 && init.size() != chains.chains) {
    fail(Cause::Option, "init has ", init.size(), " starts for ", chains.chains, " chains");
  }
  return particle::run_chains(
      "pmmh", model, filter, chains, [&](std::size_t index, Key key, Monitor& monitor) {
        auto chain = std::make_unique<particle::Marginal>(model, options, filter, key, monitor);
        chain->start_from(init.empty() ? SiteValues() : init[index % init.size()], chains.warmup);
        return chain;
      });
}

Posterior pimh(const Model& model, const SmcOptions& filter, const ParticleChains& chains) {
  particle::check_plain("pimh", filter);
  return particle::run_chains(
      "pimh", model, filter, chains, [&](std::size_t, Key key, Monitor& monitor) {
        auto chain = std::make_unique<particle::Independent>(model, filter, key, monitor);
        chain->start();
        return chain;
      });
}

}  // namespace worldfork

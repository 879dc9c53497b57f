#include "infer/sweep.hpp"

#include <algorithm>

#include "core/huge_pages.hpp"
#include "core/ranges.hpp"
#include "infer/counts.hpp"
#include "infer/sinks.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace {

enum Stream : std::uint64_t { kPopulation, kResampling };

/// What a barrier costs beside its particles, counted in particles.
constexpr std::size_t kBarrierWork = 100;

}  // namespace

std::size_t checked_size(const SmcOptions& options) {
  if (options.particles < 1) fail(Cause::Option, "particles must be at least 1");
  constexpr std::size_t kBytesPerParticle = 32;  // weights and ancestors
  constexpr std::size_t kMostParticles = std::size_t{1} << 30;
  if (options.particles > std::min(kMostParticles, options.limits.memory / kBytesPerParticle)) {
    fail(Cause::Limit, options.particles, " particles do not fit in ", options.limits.memory,
         " bytes: use fewer, or raise the limit memory");
  }
  if (!(options.resample_threshold >= 0 && options.resample_threshold <= 1)) {
    fail(Cause::Option, "resample_threshold must be from 0 to 1, not ", options.resample_threshold);
  }
  if (options.resample_threshold == 0 && options.resampling != Resampling::Systematic) {
    fail(Cause::Option, "resampling would be ignored, since resample_threshold is 0");
  }
  for (const Rule& rule : options.policy.rules) {
    if (rule.action == Action::Keep || rule.action == Action::Initial || rule.symmetric) {
      fail(Cause::Option,
           "kept values, initial values and symmetric proposals have no importance weight, so a "
           "particle method cannot use them");
    }
  }
  return options.particles;
}

ThreadedMonitor::ThreadedMonitor(const SmcOptions& options)
    : Monitor(options.progress), pool_(options.threads) {
  if (options.threads == 0) fail(Cause::Option, "threads must be at least 1");
  if (options.threads && options.executor != nullptr)
    fail(Cause::Option, "threads would be ignored, since there is an executor");
  executor = options.executor != nullptr ? options.executor : &pool_;
}

Sweep::Sweep(const Model& model, const SmcOptions& options, Key key, Monitor& monitor,
             Purpose purpose)
    : options_(options),
      engine_(model.engine()),
      monitor_(monitor),
      policy_(mentions_.track(options.policy)),
      rng_(key.split(kResampling)),
      paths_(checked_size(options), options.limits.memory),
      log_weights_(large_vector<double>(options.particles)),
      weights_(large_vector<double>(options.particles)) {
  const Selector keep = mentions_.track(options.keep, "keep");
  const Selector filtered = mentions_.track(options.filtered, "filtered");
  if (!filtered.is_none()) filter_log_.emplace(options.particles, filtered, keep, paths_);
  if (purpose == Purpose::Stages) paths_.keep_empty_generations();
  Selector watch = keep | filtered;
  const Selector movable = movable_sites(options);
  if (!movable.is_none()) {
    moves_ = std::make_shared<Moves>(options);
    moves_->anchors = mentions_.track(movable, "anchors");
    watch = Selector::where([watch, moves = moves_](const Address& address, SiteKind kind) {
      if (kind == SiteKind::Sample) moves->latents.insert(address);
      return watch(address, kind);
    });
  }
  population_ = model.populate({.size = options.particles,
                                .key = key.split(kPopulation),
                                .watch = watch,
                                .share_prefix = options.share_prefix,
                                .movable = movable,
                                .lag = options.lag,
                                .returns = purpose == Purpose::Result,
                                .limits = options.limits,
                                .monitor = &monitor});
  monitor.progress = {.total = population_->stats().barriers};
}

Sweep::Sweep(Sweep& other, Key key)
    : options_(other.options_),
      engine_(other.engine_),
      monitor_(other.monitor_),
      mentions_(other.mentions_),
      policy_(other.policy_),
      rng_(key.split(kResampling)),
      paths_(other.paths_),
      population_(other.population_->fork(key.split(kPopulation))),
      log_weights_(other.log_weights_),
      weights_(other.weights_),
      sums_(other.sums_),
      log_normaliser_(other.log_normaliser_),
      effective_sizes_(other.effective_sizes_),
      resampled_(other.resampled_),
      genealogy_(other.genealogy_) {}

std::unique_ptr<Sweep> Sweep::fork(Key key) {
  return std::unique_ptr<Sweep>(new Sweep(*this, key));
}

void Sweep::skip_barriers() { to_end_ = !filter_log_ && monitor_.progress.total == 0; }

bool Sweep::advance() {
  const bool at_barrier = try_advance();
  if (extinct()) {
    fail(Cause::ZeroWeight, "every one of the ", weights_.size(),
         " particles has zero weight; the last lost it at ", population_->last_zero_weight());
  }
  return at_barrier;
}

bool Sweep::try_advance() {
  const bool at_barrier = population_->advance({
      .policy = &policy_,
      .to_end = to_end_,
      .log_weight = log_weights_,
      .sink = filter_log_ ? static_cast<Sink*>(&*filter_log_) : &paths_,
  });
  sums_ = exponentiate_(log_weights_, weights_, monitor_.executor);
  if (extinct()) return false;
  if (filter_log_) filter_log_->summarise(weights_, at_barrier);
  if (at_barrier && options_.smcp3.bind) {
    move(moves_->smcp3, fresh_keys(), log_weights_);
    sums_ = exponentiate_(log_weights_, weights_, monitor_.executor);
    if (extinct())
      fail(Cause::ZeroWeight, "the smcp3 moves took the weight of every one of the ",
           weights_.size(), " particles");
  }
  if (at_barrier) {
    effective_sizes_.push_back(effective_size());
    resampled_.push_back(0);
    ++monitor_.progress.done;
  }
  monitor_.poll(weights_.size() + kBarrierWork);
  return at_barrier;
}

void Sweep::save(Balance& balance) {
  effective_sizes_.push_back(effective_size());
  effective_sizes_.assign(1, std::ranges::min(effective_sizes_));
  resampled_.clear();
  balance.log_weights = log_weights_;
  balance.log_normaliser = log_normaliser_;
  balance.least_effective_size = effective_sizes_[0];
}

void Sweep::resume(const Balance& balance) {
  log_weights_ = balance.log_weights;
  log_normaliser_ = balance.log_normaliser;
  effective_sizes_.assign(1, balance.least_effective_size);
}

double Sweep::log_mean_weight() const { return sums_.log_mean(weights_.size()); }

void Sweep::select(std::span<const Lane> ancestors) {
  population_->select(ancestors);
  paths_.select(ancestors, monitor_.executor);
  if (filter_log_) filter_log_->select(ancestors);
}

void Sweep::forget_barriers() {
  effective_sizes_.clear();
  resampled_.clear();
}

void Sweep::reserve() {
  const Rng unused = rng_;
  // The residual scheme draws a varying share of its ancestors as the multinomial one does.
  if (options_.resampling == Resampling::Residual) {
    draw_ancestors(Resampling::Multinomial, weights_.size());
  }
  draw_ancestors(options_.resampling, weights_.size());
  rng_ = unused;
}

bool Sweep::degenerate() const {
  return sums_.degenerate(options_.resample_threshold, weights_.size());
}

void Sweep::resample_if_degenerate() {
  if (!degenerate()) return;
  resample(draw_ancestors(options_.resampling, weights_.size()));
  genealogy_.resample(weights_, sums_.total, resampler_.ends());
  if (options_.rejuvenate.bind) rejuvenate(fresh_keys());
}

std::function<Key(Lane)> Sweep::fresh_keys() {
  return [keys = Key{rng_()}](Lane lane) { return keys.split(lane); };
}

void Sweep::rejuvenate(const std::function<Key(Lane)>& key_of, std::span<const Lane> subset) {
  move(moves_->rejuvenate, key_of, {}, subset);
}

void Sweep::move(Rejuvenator& mover, const std::function<Key(Lane)>& key_of,
                 std::span<double> log_weights, std::span<const Lane> subset) {
  mover.move(*population_, policy_, key_of, monitor_, log_weights, subset);
  if (filter_log_) filter_log_->refresh(*population_);
}

void Sweep::settle_paths() {
  if (!moves_) return;
  take_paths();
  Sieve kept(options_.keep, weights_.size(), paths_);
  population_->paths(kept);
}

void Sweep::check_names() const {
  std::vector<Address> anchored;
  if (moves_) {
    std::ranges::copy_if(
        moves_->latents, std::back_inserter(anchored),
        [&](const Address& address) { return moves_->anchors(address, SiteKind::Sample); });
  }
  mentions_.check();
  if (!moves_) return;
  if (anchored.empty())
    fail(Cause::Option, "anchors matched no latent, so there is nothing to move");
  moves_->rejuvenate.check_names(anchored);
  moves_->smcp3.check_names(anchored);
}

std::span<const Lane> Sweep::draw_ancestors(Resampling scheme, std::size_t count) {
  return resampler_(scheme, weights_, sums_.total, count, rng_);
}

void Sweep::resample(std::span<const Lane> ancestors) {
  log_normaliser_ += log_mean_weight();
  select(ancestors);
  for_each_range(monitor_.executor, log_weights_.size(), [&](std::size_t first, std::size_t count) {
    std::fill_n(&log_weights_[first], count, 0);
  });
  resampled_.back() = 1;
}

/// A run that stopped at zero weight lacks its later sites and its return value. It keeps its zero
/// weight and shows a complete run's values, so that the result's arrays are whole.
void Sweep::replace_stopped_runs() {
  const auto stopped = [](double log_weight) { return log_weight == -kInfinity; };
  if (std::ranges::none_of(log_weights_, stopped)) return;
  auto complete =
      static_cast<Lane>(std::ranges::find_if_not(log_weights_, stopped) - log_weights_.begin());
  std::vector<Lane> lanes(log_weights_.size());
  for (Lane lane = 0; lane < lanes.size(); ++lane) {
    lanes[lane] = complete = stopped(log_weights_[lane]) ? complete : lane;
  }
  select(lanes);
}

Posterior Sweep::finish(std::string method) {
  check_names();
  replace_stopped_runs();
  settle_paths();
  Returns returns = population_->returns();
  runs_ = population_->stats();
  population_.reset();
  paths_.finish(monitor_.executor);
  Posterior posterior{.method = std::move(method),
                      .engine = engine_,
                      .draws = Draws(std::move(paths_), weights_),
                      .returns = std::move(returns)};
  describe(posterior);
  return posterior;
}

void Sweep::describe(Posterior& posterior) {
  PopulationStats runs = population_ ? population_->stats() : runs_;
  double least = effective_size();
  for (const double size : effective_sizes_) least = std::min(least, size);
  warn_if_few_effective(runs.warnings, least, weights_.size(), "use more particles, or a proposal");
  posterior.evidence_estimate = log_evidence();
  if (filter_log_) posterior.filtered = filter_log_->result();
  posterior.stats = {
      {"particles", counted(weights_.size())},  {"ess", effective_size()},
      {"ess_history", Array(effective_sizes_)}, {"resampled", Array(resampled_).as(DType::Bool)},
      {"missing", counted(runs.missing)},       {"replayed_sites", counted(runs.replayed_sites)}};
  posterior.stats["log_evidence_se"] = genealogy_.standard_error(weights_, sums_.total);
  posterior.stats["ancestors"] = counted(genealogy_.founders(weights_));
  if (moves_ && moves_->rejuvenate.counts().proposed > 0) {
    const MoveCounts& moved = moves_->rejuvenate.counts();
    posterior.stats["move_acceptance_rate"] =
        static_cast<double>(moved.accepted) / static_cast<double>(moved.proposed);
  }
  posterior.warnings = std::move(runs.warnings);
}

}  // namespace worldfork

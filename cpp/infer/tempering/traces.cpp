// Each lane's log likelihood is read from the scores that its run has stored, so reweighting
// executes nothing. A kernel warms up over a sample of the population as it would along a chain,
// and is then frozen for the stage.
#include "infer/tempering/traces.hpp"

#include <algorithm>
#include <numeric>

#include "infer/counts.hpp"
#include "infer/tempering/guided.hpp"
#include "worldfork/infer/kernels.hpp"
#include "worldfork/infer/resampling.hpp"

namespace worldfork::tempering {
namespace {

constexpr std::size_t kWarmup = 128;
/// Odd, and near the golden section of `kWarmup`: it takes relatives apart.
constexpr std::size_t kStride = 79;
/// In place of zero, at which a run would go on past a failed `require`.
constexpr double kColdStart = 1e-200;

Kernel kernel_of(const TemperingOptions& options) {
  if (options.kernel.bind) return options.kernel;
  return options.moves == TemperedMoves::RandomWalk ? kernels::random_walk() : kernels::automatic();
}

/// The same sites as `watch`. It adds each latent that it is asked about to `latents`.
Selector noting(Selector watch, std::shared_ptr<std::unordered_set<Address>> latents) {
  return Selector::where([watch = std::move(watch), latents = std::move(latents)](
                             const Address& address, SiteKind kind) {
    if (kind == SiteKind::Sample) latents->insert(address);
    return watch(address, kind);
  });
}

}  // namespace

TraceMover::TraceMover(Kernel kernel, bool guided, Monitor& monitor, Tuning tuning)
    : kernel_(std::move(kernel)), guided_(guided), monitor_(monitor), tuning_(std::move(tuning)) {}

void TraceMover::tune(Population& lanes, double beta, std::span<const double> weights, Key key) {
  if (!tunes_) return;
  Resampler resampler;
  const std::span<const Lane> drawn = resampler.systematic(
      weights, std::accumulate(weights.begin(), weights.end(), 0.0), kWarmup, Rng(key).uniform());
  std::vector<Lane> sample(kWarmup);
  for (std::size_t i = 0; i < kWarmup; ++i) sample[i] = drawn[i * kStride % kWarmup];
  const std::unique_ptr<Population> copy = lanes.fork(key.split(0));
  copy->select(sample);
  tuning_.clear();
  run(*copy, beta, {}, key.split(1), kWarmup, [](Lane, Walker&) {}, {});
  tunes_ = !tuning_.empty();
}

MoveCounts TraceMover::move(Population& lanes, double beta, std::span<const Lane> subset, Key key,
                            const std::function<void(Lane, Walker&)>& after,
                            std::span<double> log_weights) {
  return run(lanes, beta, subset, key, 0, after, log_weights);
}

void TraceMover::check_names(const std::unordered_set<Address>& latents) {
  for (const Address& address : latents) coverage_.notice(address);
  coverage_.check();
}

MoveCounts TraceMover::run(Population& lanes, double beta, std::span<const Lane> subset, Key key,
                           std::size_t warmup, const std::function<void(Lane, Walker&)>& after,
                           std::span<double> log_weights) {
  const Policy policy{.temperature = std::max(beta, kColdStart)};
  double log_weight = 0;
  std::optional<Guided> guided;
  std::optional<Mover> mover;
  const auto step = [&](Lane lane, Walker& walker) {
    if (!mover) {
      mover.emplace(kernel_, guided_ ? guided.emplace(walker) : walker,
                    MoverOptions{.warmup = warmup,
                                 .tuning = tuning_,
                                 .monitor = &monitor_,
                                 .coverage = &coverage_,
                                 .log_weight = log_weights.empty() ? nullptr : &log_weight});
    }
    Chance chance(key.split(lane));
    mover->step(chance);
    if (!log_weights.empty()) log_weights[lane] += std::exchange(log_weight, 0);
    after(lane, mover->walker());
  };
  lanes.revise({.policy = &policy, .subset = subset, .move = step});
  if (!mover) return {};
  if (warmup > 0) tuning_ = mover->tuning();
  return mover->counts;
}

Traces::Traces(const Model& model, const TemperingOptions& options, Key key, Monitor& monitor,
               bool pardon)
    : rng_(key),
      limits_(options.limits),
      lanes_(model.populate({.size = options.particles,
                             .key = key.split(0),
                             .watch = noting(mentions_.track(options.keep, "keep"), latents_),
                             .movable = Selector::all(),
                             .limits = options.limits,
                             .monitor = &monitor})),
      log_weights_(options.particles),
      log_likelihoods_(options.particles, -kInfinity),
      log_priors_(options.particles) {
  Policy policy{.temperature = kColdStart, .pardons = pardon ? &pardons_ : nullptr};
  lanes_->advance({.policy = &policy, .to_end = true, .log_weight = log_weights_});
  policy.pardons = nullptr;
  const auto read = [&](Lane lane, Walker& walker) {
    const double excess = Guided::excess(walker), likelihood = walker.log_likelihood();
    guided_ |= excess != 0;
    log_weights_[lane] -= excess + kColdStart * likelihood;
    log_likelihoods_[lane] = likelihood + excess;
    log_priors_[lane] = walker.log_prior() - excess;
    monitor.poll(1000);
  };
  lanes_->revise({.policy = &policy, .move = read});
  mover_.emplace(kernel_of(options), guided_, monitor);
}

Traces::Traces(Traces& source, Key key)
    : rng_(key),
      limits_(source.limits_),
      mentions_(source.mentions_),
      latents_(source.latents_),
      lanes_(source.lanes_->fork(key.split(0))),
      guided_(source.guided_),
      log_weights_(source.log_weights_),
      log_likelihoods_(source.log_likelihoods_),
      log_priors_(source.log_priors_) {}

void Traces::tune(double beta, std::span<const double> weights) {
  beta_ = beta;
  mover_->tune(*lanes_, beta, weights, Key{rng_()});
}

void Traces::select(std::span<const Lane> ancestors) {
  lanes_->select(ancestors);
  for (std::vector<double>* terms : {&log_likelihoods_, &log_priors_}) {
    const std::vector<double> old = std::exchange(*terms, {});
    for (const Lane ancestor : ancestors) terms->push_back(old[ancestor]);
  }
}

MoveCounts Traces::move(std::size_t first) { return move_by(*mover_, beta_, first); }

MoveCounts Traces::move_by(TraceMover& mover, double beta, std::size_t first,
                           std::span<double> log_weights) {
  std::vector<Lane> subset(first == 0 ? 0 : lanes_->size() - first);
  std::iota(subset.begin(), subset.end(), first);
  const auto read = [&](Lane lane, Walker& walker) {
    log_likelihoods_[lane] = walker.log_likelihood();
    log_priors_[lane] = walker.log_prior();
  };
  return mover.move(*lanes_, beta, subset, Key{rng_()}, read, log_weights);
}

Draws Traces::draws(std::vector<double> weights) {
  Ancestry sites(lanes_->size(), limits_.memory);
  lanes_->paths(sites);
  return Draws(std::move(sites), std::move(weights));
}

Posterior Traces::result(std::vector<double> weights) {
  Draws sites = draws(std::move(weights));
  mentions_.check();
  if (mover_) mover_->check_names(*latents_);
  PopulationStats runs = lanes_->stats();
  return {.draws = std::move(sites),
          .returns = lanes_->returns(),
          .stats = {{"missing", counted(runs.missing)}},
          .warnings = std::move(runs.warnings)};
}

}  // namespace worldfork::tempering

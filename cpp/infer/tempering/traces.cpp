// Each lane's log likelihood is read from the scores that its run has stored, so reweighting
// executes nothing. A kernel warms up over a sample of the population as it would along a chain,
// and is then frozen for the stage.
#include "infer/tempering/traces.hpp"

#include <numeric>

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

}  // namespace

TraceMover::TraceMover(Kernel kernel, bool guided, Monitor& monitor)
    : kernel_(std::move(kernel)), guided_(guided), monitor_(monitor) {}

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
  run(*copy, beta, {}, key.split(1), kWarmup, [](Lane, Walker&) {});
  tunes_ = !tuning_.empty();
}

MoveCounts TraceMover::move(Population& lanes, double beta, std::span<const Lane> subset, Key key,
                            const std::function<void(Lane, Walker&)>& after) {
  return run(lanes, beta, subset, key, 0, after);
}

MoveCounts TraceMover::run(Population& lanes, double beta, std::span<const Lane> subset, Key key,
                           std::size_t warmup, const std::function<void(Lane, Walker&)>& after) {
  const Policy policy{.temperature = beta};
  std::optional<Guided> guided;
  std::optional<Mover> mover;
  const auto step = [&](Lane lane, Walker& walker) {
    if (!mover) {
      mover.emplace(
          kernel_, guided_ ? guided.emplace(walker) : walker,
          MoverOptions{
              .warmup = warmup, .tuning = tuning_, .monitor = &monitor_, .coverage = &coverage_});
    }
    Chance chance(key.split(lane));
    mover->step(chance);
    after(lane, mover->walker());
  };
  lanes.revise({.policy = &policy, .subset = subset, .move = step});
  if (!mover) return {};
  if (warmup > 0) tuning_ = mover->tuning();
  return mover->counts;
}

Traces::Traces(const Model& model, const TemperingOptions& options, Key key, Monitor& monitor)
    : rng_(key),
      limits_(options.limits),
      lanes_(model.populate({.size = options.particles,
                             .key = key.split(0),
                             .watch = mentions_.track(options.keep, "keep"),
                             .movable = Selector::all(),
                             .limits = options.limits,
                             .monitor = &monitor})),
      log_weights_(options.particles),
      log_likelihoods_(options.particles, -kInfinity),
      log_priors_(options.particles) {
  const Policy policy{.temperature = kColdStart};
  lanes_->advance({.policy = &policy, .to_end = true, .log_weight = log_weights_});
  bool guided = false;
  const auto read = [&](Lane lane, Walker& walker) {
    const double excess = Guided::excess(walker), likelihood = walker.log_likelihood();
    guided |= excess != 0;
    log_weights_[lane] -= excess + kColdStart * likelihood;
    log_likelihoods_[lane] = likelihood + excess;
    log_priors_[lane] = walker.log_prior() - excess;
    monitor.poll(1000);
  };
  lanes_->revise({.policy = &policy, .move = read});
  mover_.emplace(kernel_of(options), guided, monitor);
}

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

MoveCounts Traces::move(std::size_t first) {
  std::vector<Lane> subset(first == 0 ? 0 : lanes_->size() - first);
  std::iota(subset.begin(), subset.end(), first);
  return mover_->move(*lanes_, beta_, subset, Key{rng_()}, [&](Lane lane, Walker& walker) {
    log_likelihoods_[lane] = walker.log_likelihood();
    log_priors_[lane] = walker.log_prior();
  });
}

Posterior Traces::result() {
  Ancestry sites(lanes_->size(), limits_.memory);
  lanes_->paths(sites);
  mentions_.check();
  mover_->check_names();
  PopulationStats runs = lanes_->stats();
  return {.draws = Draws(std::move(sites)),
          .returns = lanes_->returns(),
          .stats = {{"missing", {static_cast<double>(runs.missing), DType::Int}}},
          .warnings = std::move(runs.warnings)};
}

}  // namespace worldfork::tempering

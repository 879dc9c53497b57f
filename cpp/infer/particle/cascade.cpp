#include "worldfork/infer/cascade.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "infer/joining.hpp"
#include "infer/particle/chains.hpp"
#include "infer/particle/station.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork {
namespace particle {
namespace {

constexpr std::size_t kWaves = 16;
constexpr std::size_t kRoomPerParticle = 4;
constexpr std::size_t kArrivalWork = 50;

struct Wave {
  std::unique_ptr<Population> runs;  // null until its first turn
  Ancestry paths;
  std::vector<double> log_weights, copies;
  std::size_t barriers = 0;

  std::size_t size() const { return copies.size(); }
  void select(std::span<const Lane> lanes) {
    runs->select(lanes);
    paths.select(lanes);
    for (std::vector<double>* values : {&log_weights, &copies}) {
      std::vector<double> chosen(lanes.size());
      std::ranges::transform(lanes, chosen.begin(), [&](Lane lane) { return (*values)[lane]; });
      *values = std::move(chosen);
    }
  }
};

class Cascade {
 public:
  Cascade(const Model& model, const SmcOptions& options, std::size_t most)
      : model_(model),
        options_(options),
        policy_(mentions_.track(options.policy)),
        keep_(mentions_.track(options.keep, "keep")),
        chance_(Key::from_seed(options.seed)),
        monitor_(options.progress),
        most_(most),
        alive_(options.particles),
        wave_size_((options.particles + kWaves - 1) / kWaves) {
    for (std::size_t first = 0; first < options.particles; first += wave_size_) {
      const std::size_t size = std::min(wave_size_, options.particles - first);
      queue_.push_back(
          std::make_unique<Wave>(Wave{nullptr, Ancestry(size, options.limits.memory),
                                      std::vector<double>(size), std::vector<double>(size, 1)}));
    }
  }

  Posterior run() {
    while (!queue_.empty()) {
      std::swap(queue_[chance_.index(queue_.size())], queue_.back());
      std::unique_ptr<Wave> wave = std::move(queue_.back());
      queue_.pop_back();
      if (take_turn(*wave)) enqueue(std::move(wave));
    }
    return finish();
  }

 private:
  /// Returns whether any of its particles go on.
  bool take_turn(Wave& wave) {
    if (!wave.runs) {
      wave.runs = model_.populate({.size = wave.size(),
                                   .key = chance_.key(),
                                   .watch = keep_,
                                   .share_prefix = options_.share_prefix,
                                   .limits = options_.limits,
                                   .monitor = &monitor_});
      monitor_.progress.total = wave.runs->stats().barriers;
    }
    const bool at_barrier = wave.runs->advance(
        {.policy = &policy_, .log_weight = wave.log_weights, .sink = &wave.paths});
    monitor_.poll(kArrivalWork * wave.size());
    const bool dead = std::ranges::max(wave.log_weights) == -kInfinity;
    if (dead && queue_.empty() && finished_.empty()) last_zero_ = wave.runs->last_zero_weight();
    if (at_barrier || dead) return branch(wave);
    collect(wave);
    return false;
  }

  bool branch(Wave& wave) {
    if (wave.barriers == stations_.size()) stations_.emplace_back();
    monitor_.progress.done = stations_.size();
    Station& station = stations_[wave.barriers++];
    order_.resize(wave.size());
    for (Lane lane = 0; lane < order_.size(); ++lane) {
      order_[lane] = lane;
      std::swap(order_[lane], order_[chance_.index(lane + 1)]);
    }
    children_.clear();
    spare_copies_.clear();
    for (const Lane lane : order_) {
      const double copies = wave.copies[lane];
      const Brood brood = station.arrive(wave.log_weights[lane], copies,
                                         static_cast<double>(options_.particles), chance_);
      wave.log_weights[lane] = brood.log_weight;
      if (brood.size == 0) {
        --alive_;
        continue;
      }
      const std::size_t forks = std::min(brood.size - 1, most_ - alive_);
      alive_ += forks;
      most_alive_ = std::max(most_alive_, alive_);
      if (forks + 1 < brood.size)
        spare_copies_.emplace_back(children_.size(),
                                   copies * static_cast<double>(brood.size - forks));
      children_.insert(children_.end(), forks + 1, lane);
    }
    if (children_.empty()) return false;
    wave.select(children_);
    for (const auto& [child, copies] : spare_copies_) wave.copies[child] = copies;
    return true;
  }

  /// A wave that has doubled splits.
  void enqueue(std::unique_ptr<Wave> wave) {
    if (wave->size() <= 2 * wave_size_) return queue_.push_back(std::move(wave));
    auto twin = std::make_unique<Wave>(Wave{wave->runs->fork(chance_.key()), wave->paths,
                                            wave->log_weights, wave->copies, wave->barriers});
    std::vector<Lane> lanes(wave->size());
    std::iota(lanes.begin(), lanes.end(), 0);
    wave->select(std::span(lanes).first(lanes.size() / 2));
    twin->select(std::span(lanes).subspan(lanes.size() / 2));
    enqueue(std::move(wave));
    enqueue(std::move(twin));
  }

  void collect(Wave& wave) {
    alive_ -= wave.size();
    runs_ = wave.runs->stats();
    children_.clear();
    for (Lane lane = 0; lane < wave.size(); ++lane) {
      if (wave.log_weights[lane] == -kInfinity) continue;
      children_.push_back(lane);
      log_weights_.push_back(wave.log_weights[lane] + std::log(wave.copies[lane]));
    }
    if (children_.size() < wave.size()) wave.select(children_);
    wave.paths.finish();
    finished_.push_back({std::move(wave.paths), wave.runs->returns()});
    bytes_ += finished_.back().paths.bytes();
    for (const Array& leaf : finished_.back().returns.leaves)
      bytes_ += leaf.size() * sizeof(double);
    check_room(bytes_, options_.limits.memory);
  }

  Posterior finish() {
    if (finished_.empty()) {
      fail(Cause::ZeroWeight, "none of the ", options_.particles,
           " particles has a descendant that finished",
           last_zero_.empty() ? "" : "; the last lost its weight at ", last_zero_);
    }
    mentions_.check();
    std::vector<double> weights(log_weights_.size());
    const WeightSums sums =
        weight_kernels().exponentiate(log_weights_.data(), weights.data(), weights.size());
    std::vector<const Ancestry*> paths;
    std::vector<const Returns*> returns;
    for (const Finished& wave : finished_) {
      paths.push_back(&wave.paths);
      returns.push_back(&wave.returns);
    }
    Posterior posterior{.method = "particle_cascade",
                        .engine = std::string(model_.engine()),
                        .draws = Draws(join_trees(paths), std::move(weights)),
                        .returns = join_returns(returns)};
    posterior.evidence_estimate = sums.log_mean(options_.particles);
    posterior.stats["ess"] = sums.effective_size();
    add_count(posterior, "particles", options_.particles);
    add_count(posterior, "most_alive", std::max(most_alive_, options_.particles));
    report_runs(posterior, runs_);
    return posterior;
  }

  const Model& model_;
  const SmcOptions& options_;
  Mentions mentions_;
  Policy policy_;
  Selector keep_;
  Chance chance_;
  Monitor monitor_;
  std::size_t most_, alive_, wave_size_, most_alive_ = 0;
  std::vector<std::unique_ptr<Wave>> queue_;
  std::vector<Station> stations_;

  struct Finished {
    Ancestry paths;
    Returns returns;
  };
  std::deque<Finished> finished_;
  std::vector<double> log_weights_;
  std::size_t bytes_ = 0;
  PopulationStats runs_;
  std::string last_zero_;

  // Scratch.
  std::vector<Lane> order_, children_;
  std::vector<std::pair<std::size_t, double>> spare_copies_;  // children that stand for more
};

}  // namespace
}  // namespace particle

Posterior particle_cascade(const Model& model, const SmcOptions& filter,
                           const CascadeOptions& options) {
  particle::check_plain("particle_cascade", filter);
  const SmcOptions defaults;
  if (filter.resample_threshold != defaults.resample_threshold ||
      filter.resampling != defaults.resampling) {
    fail(Cause::Option, "the cascade's particles never meet: use smc for the resampling options");
  }
  const std::size_t launched = checked_size(filter);
  const std::size_t most = options.max_particles.value_or(particle::kRoomPerParticle * launched);
  if (most < launched)
    fail(Cause::Option, "max_particles must be at least the ", launched,
         " particles launched, not ", most);
  return particle::Cascade(model, filter, most).run();
}

}  // namespace worldfork

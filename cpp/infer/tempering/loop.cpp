// Each stage reweights by exp(δ ℓ), resamples and moves. The waste-free form (Dau and Chopin 2022)
// resamples N / P ancestors and keeps all P states of each one's chain.
//
// Every particle takes the same number of rounds: enough for the population to lose its correlation
// with where it stood. Choosing that, δ and the moves from the particles leaves the evidence
// consistent, with a bias of order 1 / N.
#include "infer/tempering/loop.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "infer/counts.hpp"
#include "infer/genealogy.hpp"
#include "infer/sweep.hpp"
#include "infer/tempering/memory.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::tempering {
namespace {

constexpr double kDefaultShare = 0.5;
constexpr double kLeastStep = 1e-305, kLogStepTolerance = 1e-3;
/// The correlation at which moves stop.
constexpr double kForgotten = 0.1;
constexpr std::size_t kMostRounds = 50;
constexpr double kStuck = 0.9;
constexpr std::size_t kMostStuckStages = 2;
/// Overflow leaves a model undefined in the prior's tails. Beyond this share, it is a mistake.
constexpr double kMostUndefined = 0.25;

/// Multiplies weights by exp(δ ℓ), for a positive δ.
class Tilt {
 public:
  Tilt(std::span<const double> log_weights, std::span<const double> log_likelihoods)
      : log_weights_(log_weights), log_likelihoods_(log_likelihoods) {}

  WeightSums operator()(double step) {
    for (std::size_t i = 0; i < logs_.size(); ++i)
      logs_[i] = log_weights_[i] + step * log_likelihoods_[i];
    return weight_kernels().exponentiate(logs_.data(), weights_.data(), logs_.size());
  }
  double log_total(double step) {
    const WeightSums sums = (*this)(step);
    return sums.log_scale + std::log(sums.total);
  }
  std::span<const double> weights() const { return weights_; }

 private:
  std::span<const double> log_weights_, log_likelihoods_;
  std::vector<double> logs_ = std::vector<double>(log_weights_.size());
  std::vector<double> weights_ = logs_;
};

struct Effort {
  MoveCounts counts;
  std::size_t rounds = 0;
  bool stuck = false;

  void move(Particles& particles, std::size_t first) {
    const MoveCounts more = particles.move(first);
    counts.proposed += more.proposed;
    counts.accepted += more.accepted;
    ++rounds;
  }
};

/// Moves the particles from `first` on `rounds` times, or else until their correlation is `level`.
void mix(Particles& particles, std::size_t first, std::optional<std::size_t> rounds, double level,
         Effort& effort) {
  if (rounds) {
    for (std::size_t round = 0; round < *rounds; ++round) effort.move(particles, first);
    return;
  }
  Memory memory(particles, first, level);
  do {
    effort.move(particles, first);
  } while (memory.is_fading() && effort.rounds < kMostRounds);
  effort.stuck = memory.of_likelihood() > std::max(kStuck, std::sqrt(level));
}

/// Grows each particle into a chain of `length` states, which end side by side.
void grow_chains(Particles& particles, std::size_t length, std::optional<std::size_t> rounds,
                 Effort& effort) {
  const std::size_t chains = particles.log_likelihoods().size();
  // A whole chain is to forget its start four times over.
  const double level = std::pow(kForgotten, std::min(1.0, 4 / static_cast<double>(length)));
  for (std::size_t state = 1; state < length; ++state) {
    particles.extend(chains);
    mix(particles, state * chains, rounds, level, effort);
    if (!rounds) rounds = effort.rounds;
  }
  std::vector<Lane> order(chains * length);
  for (std::size_t i = 0; i < order.size(); ++i)
    order[i] = static_cast<Lane>(i % length * chains + i / length);
  particles.select(order);
}

}  // namespace

void Particles::extend(std::size_t count) {
  const std::size_t size = log_likelihoods().size();
  std::vector<Lane> ancestors(size + count);
  for (Lane i = 0; i < ancestors.size(); ++i) ancestors[i] = i < size ? i : i - count;
  select(ancestors);
}

double next_step(std::span<const double> log_weights, std::span<const double> log_likelihoods,
                 double most, double share) {
  std::vector<double> alive(log_weights.begin(), log_weights.end());
  std::vector<double> gaps(log_likelihoods.begin(), log_likelihoods.end());
  double best = -kInfinity;
  for (std::size_t i = 0; i < gaps.size(); ++i) {
    if (gaps[i] == -kInfinity) alive[i] = -kInfinity;
    if (alive[i] > -kInfinity) best = std::max(best, gaps[i]);
  }
  for (std::size_t i = 0; i < gaps.size(); ++i)
    gaps[i] = alive[i] > -kInfinity ? gaps[i] - best : 0;
  Tilt tilt(alive, gaps);
  const double least = tilt.log_total(0) + std::log(share);
  const auto keeps = [&](double step) {
    return 2 * tilt.log_total(step) - tilt.log_total(2 * step) >= least;
  };
  if (keeps(most)) return most;
  // By the logarithm: a vague prior needs a first step of 10⁻¹⁴ or less. No weight changes by more
  // than the square root of the share at the lower end.
  const double widest = -std::ranges::min(gaps);
  double low = std::log(std::max(kLeastStep, -0.5 * std::log(share) / widest));
  for (double high = std::log(most); high - low > kLogStepTolerance;) {
    const double middle = std::midpoint(low, high);
    (keeps(std::exp(middle)) ? low : high) = middle;
  }
  return std::min(most, std::exp(low));
}

void check(const TemperingOptions& options) {
  checked_size({.particles = options.particles, .limits = options.limits});
  if (const double share = options.target_ess.value_or(kDefaultShare); !(share > 0 && share < 1))
    fail(Cause::Option, "target_ess must be between 0 and 1, not ", share);
  if (options.steps == 0 || options.max_stages == 0 || options.threads == 0)
    fail(Cause::Option, "steps, max_stages and threads must be at least 1");
  if (const std::size_t length = options.waste_free;
      length == 1 || (length > 1 && options.particles % length != 0)) {
    fail(Cause::Option, "waste_free is the length of a chain, which must be at least 2 and divide ",
         "the ", options.particles, " particles, not ", length);
  }
  if (options.kernel.bind && options.moves != TemperedMoves::Auto)
    fail(Cause::Option, "moves would be ignored, since a kernel is given");
  const std::vector<double>& betas = options.betas;
  if (betas.empty()) return;
  if (options.target_ess) fail(Cause::Option, "target_ess would be ignored, since betas are given");
  const auto falls = [](double a, double b) { return !(a < b); };
  if (!(betas[0] >= 0) || betas.back() != 1 ||
      std::ranges::adjacent_find(betas, falls) != betas.end())
    fail(Cause::Option, "betas must rise from 0 or more to 1, not ", Array(betas));
}

Passage temper(Particles& particles, const TemperingOptions& options, Key key, Monitor& monitor,
               const std::function<void(double)>& after_stage) {
  const std::size_t size = options.particles, length = std::max<std::size_t>(options.waste_free, 1);
  Passage passage;
  Rng rng(key);
  Resampler resampler;
  Genealogy genealogy(size);
  std::vector<double> log_weights = particles.log_weights();
  passage.pardons = particles.pardons();
  if (static_cast<double>(passage.pardons.count) > kMostUndefined * static_cast<double>(size))
    fail(Cause::Numerical, passage.pardons.first);
  if (Tilt(log_weights, particles.log_likelihoods())(1).log_scale == -kInfinity) {
    fail(Cause::ZeroWeight, "every one of the ", size,
         " particles has zero weight; one lost it at ", particles.zero_weight());
  }
  for (double beta = 0; beta < 1;) {
    if (passage.steps.size() == options.max_stages) {
      fail(Cause::Limit, "tempering reached only β = ", beta, " in ", options.max_stages,
           " stages: raise max_stages, lower target_ess, or use a less vague prior");
    }
    double next = 1;
    if (!options.betas.empty()) {
      next = *std::ranges::upper_bound(options.betas, beta);
    } else if (const double step = next_step(log_weights, particles.log_likelihoods(), 1 - beta,
                                             options.target_ess.value_or(kDefaultShare));
               step < 1 - beta) {
      next = std::max(beta + step, std::nextafter(beta, 1.0));
    }
    Tilt tilt(log_weights, particles.log_likelihoods());
    const WeightSums sums = tilt(next - beta);
    beta = next;
    passage.log_evidence += sums.log_mean(size);

    particles.tune(beta, tilt.weights());
    particles.select(
        resampler.systematic(tilt.weights(), sums.total, size / length, rng.uniform()));
    std::vector<Lane> ends(resampler.ends().begin(), resampler.ends().end());
    for (Lane& end : ends) end *= length;
    genealogy.resample(tilt.weights(), sums.total, ends);
    std::ranges::fill(log_weights, 0);

    Effort effort;
    length == 1 ? mix(particles, 0, options.steps, kForgotten, effort)
                : grow_chains(particles, length, options.steps, effort);

    passage.betas.push_back(beta);
    passage.effective_sizes.push_back(sums.effective_size());
    passage.acceptance.push_back(static_cast<double>(effort.counts.accepted) /
                                 static_cast<double>(effort.counts.proposed));
    passage.steps.push_back(static_cast<double>(effort.rounds));
    passage.stuck_stages += effort.stuck ? 1 : 0;
    if (after_stage) after_stage(beta);
    monitor.poll(100 * size);
  }
  const std::vector<double> equal(size, 1);
  passage.standard_error = genealogy.standard_error(equal, static_cast<double>(size));
  passage.ancestors = genealogy.founders(equal);
  return passage;
}

void report(const Pardons& pardons, Posterior& posterior) {
  if (pardons.count == 0) return;
  posterior.warnings.push_back(text(
      "the model is undefined at about ", pardons.count, " of the starting particles, and such ",
      "places were counted as impossible; the first: ", pardons.first));
}

void Passage::describe(Posterior& posterior) const {
  posterior.method = "tempered_smc";
  posterior.evidence_estimate = log_evidence;
  posterior.stats.insert({{"particles", counted(posterior.size())},
                          {"betas", Array(betas)},
                          {"ess_history", Array(effective_sizes)},
                          {"acceptance", Array(acceptance)},
                          {"steps", Array(steps).as(DType::Int)},
                          {"stagewise_log_evidence", log_evidence},
                          {"log_evidence_se", standard_error},
                          {"ancestors", counted(ancestors)}});
  report(pardons, posterior);
  warn_if_few_effective(posterior.warnings, std::ranges::min(effective_sizes), posterior.size(),
                        "use more particles");
  if (stuck_stages > kMostStuckStages) {
    posterior.warnings.push_back(
        text("the moves hardly changed the likelihoods at ", stuck_stages, " of ", steps.size(),
             " stages, so the estimates may be far off: use more particles, or reparameterise"));
  }
}

}  // namespace worldfork::tempering

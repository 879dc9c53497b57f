// Runs independent ladders, and pools them. The evidence is the product, over neighbouring rungs,
// of the mean of exp(Δβ ℓ) at the lower one (Xie et al. 2011), from the scans after warm-up.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "infer/chains.hpp"
#include "infer/counts.hpp"
#include "infer/tempering/ladder.hpp"
#include "infer/tempering/vectors.hpp"
#include "worldfork/core/executor.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/infer/blocks.hpp"

namespace worldfork {
namespace tempering {
namespace {

constexpr std::size_t kFewestScouts = 500, kMostScouts = 2000, kScoutsPerDimension = 20;
constexpr std::size_t kStarts = 32, kFewestRungs = 4, kSearched = 4096;
constexpr std::size_t kFewestTripsEach = 2, kFewestDrawsToJudge = 100;

struct Chain {
  std::vector<double> theta, log_densities, betas;
  Tally tally;
};

void check(const Density& density, const ParallelTemperingOptions& options) {
  if (options.draws == 0 || options.chains == 0 || options.steps == 0 || options.threads == 0)
    fail(Cause::Option, "draws, chains, steps and threads must be at least 1");
  if (options.temperatures.value_or(2) < 2)
    fail(Cause::Option, "temperatures must be at least 2: the prior and the posterior");
  constexpr double kCopiesOfDraws = 3, kCopiesOfRungs = 8;
  const double rows = kCopiesOfDraws * static_cast<double>(options.draws) +
                      kCopiesOfRungs * static_cast<double>(options.temperatures.value_or(0));
  const double bytes = rows * static_cast<double>(options.chains) *
                       static_cast<double>((density.dimension() + 1) * sizeof(double));
  if (bytes > static_cast<double>(options.limits.memory)) {
    fail(Cause::Limit, "these chains, draws and temperatures need about ", bytes,
         " bytes, over the ", "limit of ", options.limits.memory,
         ": use fewer, or raise the memory limit");
  }
}

/// Surveys the path by tempered SMC.
std::unique_ptr<Path> scout(Density& density, const ParallelTemperingOptions& options, Key key,
                            std::vector<Landing>& landings, Pardons& pardons) {
  const std::size_t d = density.dimension();
  TemperingOptions survey;
  survey.particles = std::clamp(kScoutsPerDimension * d, kFewestScouts, kMostScouts);
  survey.moves = options.moves;
  survey.limits = options.limits;
  ThreadPool pool(options.threads);
  Monitor monitor(options.progress);
  monitor.executor = &pool;
  monitor.progress.total = options.chains * (options.warmup + options.draws);
  const std::unique_ptr<Vectors> scouts = Vectors::start(density, survey, key.split(0), monitor);
  const std::vector<double> equal(survey.particles, 1);
  const Passage passage = temper(*scouts, survey, key.split(1), monitor, [&](double beta) {
    const Cloud& all = scouts->cloud();
    Cloud sample{d};
    sample.resize(kStarts);
    for (std::size_t i = 0; i < kStarts; ++i) sample.copy(i, all, i * all.size() / kStarts);
    landings.push_back({beta, Outline(d), scouts->step(), std::move(sample)});
    landings.back().outline.fit(all, 0, equal, beta);
  });
  pardons = passage.pardons;
  for (const Peak& peak :
       scouts->recover_modes(passage.log_evidence, kSearched, key.split(2), monitor)) {
    for (Landing& landing : landings) landing.outline.add(peak.at(landing.beta));
  }
  return scouts->path().clone();
}

void run_chains(const Path& path, std::span<const Landing> landings, Key key,
                const ParallelTemperingOptions& options, std::span<Chain> chains) {
  // A stage's swaps would be rejected about 44% of the time, and half is best.
  const std::size_t rungs =
      options.temperatures.value_or(std::max(landings.size() + 2, kFewestRungs));
  const std::size_t scans = options.warmup + options.draws;
  std::atomic<std::size_t> next = 0, done = 0;
  std::atomic<bool> stopped = false;
  const auto report = [&] {
    if (options.progress) options.progress({done, chains.size() * scans});
  };
  const auto work = [&](std::size_t thread) {
    Monitor monitor([&](const Progress&) {
      if (stopped) throw Stopped{};
      if (thread == 0) report();
    });
    try {
      for (std::size_t c = next++; c < chains.size(); c = next++) {
        Chain& chain = chains[c];
        Ladder ladder(path, landings, rungs, options, key.split(options.first_chain + c), monitor);
        for (; !ladder.is_warm(); ++done) ladder.scan();
        chain.betas = ladder.betas();
        for (; chain.tally.scans < options.draws; ++done) {
          ladder.scan();
          chain.theta.insert(chain.theta.end(), ladder.top().begin(), ladder.top().end());
          chain.log_densities.push_back(ladder.top_log_density());
          chain.tally = ladder.tally();
        }
      }
    } catch (const Stopped&) {
      return;  // the thread that stopped it has the cause
    }
  };
  const std::size_t threads =
      path.concurrent() ? std::min(options.threads.value_or(available_processors()), chains.size())
                        : 1;
  run_on_threads(threads, work, [&] { stopped = true; }, report);
}

/// The length that leaves most draws. Shorter chains are dropped.
std::size_t cut_to_one_length(std::vector<Chain>& chains) {
  const auto kept = [&](const Chain& chain) {
    const auto reaches = [&](const Chain& other) { return other.tally.scans >= chain.tally.scans; };
    return chain.tally.scans * std::ranges::count_if(chains, reaches);
  };
  const std::size_t length = std::ranges::max_element(chains, {}, kept)->tally.scans;
  std::erase_if(chains, [&](const Chain& chain) { return chain.tally.scans < length; });
  return length;
}

void describe(Posterior& posterior, std::span<const Chain> chains) {
  const std::size_t pairs = chains[0].betas.size() - 1;
  const auto count = static_cast<double>(chains.size());
  std::vector<double> betas(pairs + 1), rejection(pairs), acceptance(pairs), evidences;
  std::size_t trips = 0;
  for (const Chain& chain : chains) {
    const auto scans = static_cast<double>(chain.tally.scans);
    double& evidence = evidences.emplace_back();
    for (std::size_t i = 0; i < pairs; ++i) {
      betas[i + 1] += chain.betas[i + 1];
      rejection[i] += chain.tally.rejection_rate(i) / count;
      acceptance[i] += chain.tally.acceptance[i] / scans / count;
      evidence += chain.tally.log_ratios[i] - std::log(scans);
    }
    trips += chain.tally.round_trips;
  }
  const Expr each = Array(evidences);
  const Expr pooled = logsumexp(each, 0) - std::log(count);
  posterior.evidence_estimate = pooled.item();
  if (const Expr errors = exp(each - pooled) - 1.0; chains.size() > 1)
    posterior.stats["log_evidence_se"] = sqrt(sum(errors * errors) / (count * (count - 1))).item();
  posterior.stats.insert({{"betas", (Expr(Array(betas)) / count).array()},
                          {"rejection", Array(rejection)},
                          {"barrier", std::accumulate(rejection.begin(), rejection.end(), 0.0)},
                          {"acceptance", Array(acceptance)},
                          {"chain_log_evidence", each.array()},
                          {"round_trips", counted(trips)}});
  if (trips < kFewestTripsEach * chains.size() &&
      posterior.size() >= kFewestDrawsToJudge * chains.size()) {
    posterior.warnings.push_back(
        text("only ", trips, " round trips joined the prior and the posterior, so modes may be ",
             "missed or wrongly weighted: use more draws, or more temperatures"));
  }
}

}  // namespace
}  // namespace tempering

Posterior parallel_tempering(Density& density, const ParallelTemperingOptions& options) {
  using namespace tempering;
  check(density, options);
  const Key key = Key::from_seed(options.seed);
  std::vector<Landing> landings;
  Pardons pardons;
  const std::unique_ptr<Path> path = scout(density, options, key.split(0), landings, pardons);
  std::vector<Chain> chains(options.chains);
  try {
    run_chains(*path, landings, key.split(1), options, chains);
  } catch (...) {
    std::erase_if(chains, [](const Chain& chain) { return chain.theta.empty(); });
    if (chains.empty() || !options.is_interruption ||
        !options.is_interruption(std::current_exception())) {
      throw;
    }
  }
  const std::size_t draws = cut_to_one_length(chains);
  std::vector<double> theta, log_densities;
  for (const Chain& chain : chains) {
    std::copy_n(chain.theta.begin(), draws * density.dimension(), std::back_inserter(theta));
    std::copy_n(chain.log_densities.begin(), draws, std::back_inserter(log_densities));
  }
  Posterior posterior = posterior_at(density, theta, options.keep, options.limits);
  posterior.method = "parallel_tempering";
  posterior.chains = chains.size();
  posterior.draw_stats["lp"] = Array(log_densities);
  describe(posterior, chains);
  report(pardons, posterior);
  warn_if_interrupted(posterior, options.chains, options.draws);
  warn_if_chains_disagree(posterior, theta);
  return posterior;
}

Posterior parallel_tempering(const Block& block, const ParallelTemperingOptions& options) {
  return parallel_tempering(*block_density(block), options);
}

Posterior parallel_tempering(const Model& model, const ParallelTemperingOptions& options) {
  std::unique_ptr<Density> density;
  try {
    density = differentiable_density(model, options.limits);
  } catch (const Error& refusal) {
    if (refusal.cause() != Cause::Unsupported) throw;
    fail(Cause::Unsupported, "parallel_tempering needs the model's density, which tempered_smc ",
         "does not, and it has none: ", refusal.what());
  }
  Posterior posterior = parallel_tempering(*density, options);
  posterior.engine = model.engine();
  return posterior;
}

}  // namespace worldfork

#include "worldfork/infer/hamiltonian.hpp"

#include <algorithm>
#include <cmath>

#include "infer/chains.hpp"
#include "infer/counts.hpp"
#include "infer/hamiltonian/driver.hpp"
#include "infer/hamiltonian/rescue.hpp"
#include "infer/hamiltonian/result.hpp"
#include "infer/hamiltonian/start.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/dist/transform.hpp"
#include "worldfork/infer/blocks.hpp"
#include "worldfork/infer/mcmc.hpp"

namespace worldfork {
namespace {

enum class Method { Nuts, Hmc };

constexpr std::size_t kDefaultSteps = 10;
constexpr std::size_t kShortestRescueWarmup = 200;
constexpr std::size_t kMostSteps = std::size_t{1} << unsigned{HamiltonianSettings::kDeepestTree};

template <class... Pieces>
void require(bool condition, const Pieces&... pieces) {
  if (!condition) fail(Cause::Option, pieces...);
}

HamiltonianSettings validate(Method method, const HamiltonianOptions& options) {
  HamiltonianSettings settings{.warmup = options.warmup,
                               .target_accept = options.target_accept,
                               .step_size = options.step_size,
                               .metric = options.metric,
                               .schedule = options.schedule};
  settings.max_depth = options.max_depth.value_or(settings.max_depth);
  if (method == Method::Hmc) {
    settings.steps = options.steps.value_or(kDefaultSteps);
    require(!options.max_depth, "hmc builds no tree: it takes steps, not max_depth");
    require(settings.steps >= 1, "steps must be at least 1");
  } else {
    require(!options.steps, "nuts chooses its own steps: use max_depth, or hmc");
  }
  check_chain_counts(options);
  hamiltonian::check(settings);
  require(!options.target_accept || options.warmup > 0,
          "target_accept would be ignored, since the step size is not tuned");

  const bool chosen = options.metric != MetricKind::Auto && options.metric != MetricKind::Unit;
  require(!chosen || options.warmup >= hamiltonian::kShortestMetricWarmup,
          "metric would be ignored: fitting one takes a warmup of at least ",
          hamiltonian::kShortestMetricWarmup);
  return settings;
}

void check_size(const Density& density, const HamiltonianOptions& options) {
  const auto d = static_cast<double>(density.dimension());
  if (d == 0) fail(Cause::Unsupported, "the model has no continuous latent to sample");
  constexpr double kVectorsPerChain = 100;
  const double vectors = kVectorsPerChain + (options.metric == MetricKind::Dense ? d : 0);
  const double bytes =
      static_cast<double>(options.chains) * vectors * (d + hamiltonian::kPadding) * sizeof(double);
  if (bytes > static_cast<double>(options.limits.memory)) {
    fail(Cause::Limit, options.chains, " chains of ", d, " dimensions need about ", bytes,
         " bytes, over the limit of ", options.limits.memory,
         ": use fewer chains or a smaller metric, or raise the memory limit");
  }
}

std::deque<hamiltonian::Record> start_chains(Density& density, const HamiltonianSettings& settings,
                                             const HamiltonianOptions& options) {
  Monitor monitor(options.progress);
  monitor.progress.total = options.chains * (options.warmup + options.draws);
  std::deque<hamiltonian::Record> records;
  for (const ChainState& state : options.resume) {
    const hamiltonian::Start start = hamiltonian::saved_start(density, state);
    hamiltonian::Chain& chain =
        records.emplace_back(settings, start.state(), density.cost(), state.key).chain;
    chain.restore(state.tuning);
    if (chain.transitions() != options.resume[0].steps)
      fail(Cause::Data, "the chains to resume have made different numbers of transitions");
  }
  const Key root = Key::from_seed(options.seed);
  for (std::size_t chain = records.size(); chain < options.chains; ++chain) {
    const Key key = root.split(options.first_chain + chain);
    const hamiltonian::Start start =
        hamiltonian::find_start(density, start_of(options.init, chain), key.split(0), monitor);
    records.emplace_back(settings, start.state(), density.cost(), key.split(1));
  }
  return records;
}

Posterior run(Method method, Density& density, const HamiltonianOptions& given) {
  const HamiltonianOptions options = as_resumed(given);
  const HamiltonianSettings settings = validate(method, options);
  check_size(density, options);

  std::deque<hamiltonian::Record> records = start_chains(density, settings, options);
  const std::size_t earlier = records[0].chain.transitions();

  const std::size_t threads =
      density.concurrent() ? options.threads.value_or(available_processors()) : 1;
  const hamiltonian::Plan plan{std::max(options.warmup, earlier),
                               options.draws,
                               threads,
                               options.limits.memory,
                               options.progress,
                               earlier};
  std::size_t rescued = 0;
  std::optional<Array> place;
  try {
    // Only a metric fitted to gradients too measures a mode's volume. Stan's has a floor.
    const bool fitted =
        settings.schedule == Schedule::Overlapping && settings.metric != MetricKind::Unit;
    if (fitted && earlier == 0 && options.init.empty() &&
        (options.chains > 1 || options.reports_standing) &&
        options.warmup >= kShortestRescueWarmup) {
      run_chains(density, records, plan, options.warmup / 4);
      rescued = rescue_stranded(records);
      if (options.reports_standing) place = standing(records[0]);
    }
    run_chains(density, records, plan, plan.warmup + plan.draws);
  } catch (...) {
    const bool drawn = std::ranges::any_of(
        records, [](const hamiltonian::Record& record) { return !record.transitions.empty(); });
    if (!drawn || !options.is_interruption || !options.is_interruption(std::current_exception())) {
      throw;
    }
  }
  Posterior posterior = assemble(density, records, settings, options);
  if (place) posterior.stats["standing"] = *place;
  posterior.stats["rescued"] = counted(rescued);
  return posterior;
}

bool has_discrete_latent(const Model& model, const HamiltonianOptions& options) {
  Monitor monitor(options.progress);
  const std::unique_ptr<Walker> walker =
      model.walker({.limits = options.limits, .monitor = &monitor});
  find_start(*walker, start_of(options.init, 0), Key::from_seed(options.seed));
  return !std::ranges::all_of(walker->latents(), [&](LatentId id) {
    return is_transformable({walker->latent(id).support});
  });
}

Posterior run_within_gibbs(Method method, const Model& model, const HamiltonianOptions& options) {
  Posterior posterior = mcmc(model, kernels::hamiltonian_within_gibbs(validate(method, options)),
                             {.draws = options.draws,
                              .warmup = options.warmup,
                              .chains = options.chains,
                              .seed = options.seed,
                              .threads = options.threads,
                              .init = options.init,
                              .resume = options.resume,
                              .first_chain = options.first_chain,
                              .keep = options.keep,
                              .limits = options.limits,
                              .progress = options.progress,
                              .is_interruption = options.is_interruption});
  posterior.method = method == Method::Nuts ? "nuts" : "hmc";
  return posterior;
}

Posterior run(Method method, const Model& model, const HamiltonianOptions& options) {
  std::unique_ptr<Density> density;
  try {
    density = differentiable_density(model, options.limits);
  } catch (const Error& refusal) {
    if (refusal.cause() != Cause::Unsupported ||
        (options.resume.empty() && !has_discrete_latent(model, options)))
      throw;
    return run_within_gibbs(method, model, options);
  }
  Posterior posterior = run(method, *density, options);
  posterior.engine = model.engine();
  return posterior;
}

}  // namespace

void hamiltonian::check(const HamiltonianSettings& settings) {
  require(settings.steps <= kMostSteps, "steps must be from 1 to ", kMostSteps, ", not ",
          settings.steps);
  require(settings.max_depth >= 1 && settings.max_depth <= HamiltonianSettings::kDeepestTree,
          "max_depth must be from 1 to ", HamiltonianSettings::kDeepestTree, ", not ",
          settings.max_depth);
  const double target = settings.target_accept.value_or(0.5);
  require(target > 0 && target < 1, "target_accept must be between 0 and 1, not ", target);
  const double step_size = settings.step_size.value_or(1);
  require(step_size > 0 && std::isfinite(step_size), "step_size must be positive and finite, not ",
          step_size);
  require(!settings.target_accept || !settings.step_size,
          "target_accept would be ignored, since the step size is not tuned");
  require(settings.schedule != Schedule::Stan || settings.metric != MetricKind::LowRank,
          "Stan's schedule fits a diagonal or a dense metric, not a low-rank one");
  require(settings.schedule != Schedule::Stan || settings.metric != MetricKind::Unit,
          "schedule would be ignored, since a unit metric is never fitted");
}

Posterior nuts(const Model& model, const HamiltonianOptions& options) {
  return run(Method::Nuts, model, options);
}
Posterior nuts(const Block& block, const HamiltonianOptions& options) {
  return run(Method::Nuts, *block_density(block), options);
}
Posterior nuts(Density& density, const HamiltonianOptions& options) {
  return run(Method::Nuts, density, options);
}

Posterior hmc(const Model& model, const HamiltonianOptions& options) {
  return run(Method::Hmc, model, options);
}
Posterior hmc(const Block& block, const HamiltonianOptions& options) {
  return run(Method::Hmc, *block_density(block), options);
}
Posterior hmc(Density& density, const HamiltonianOptions& options) {
  return run(Method::Hmc, density, options);
}

}  // namespace worldfork

// The methods that run the tempering loop, and their choice between vectors and traces.
#include <cmath>

#include "infer/counts.hpp"
#include "infer/tempering/traces.hpp"
#include "infer/tempering/vectors.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/core/executor.hpp"
#include "worldfork/infer/blocks.hpp"

namespace worldfork {
namespace tempering {
namespace {

/// What one call owns.
struct Call {
  explicit Call(const TemperingOptions& given) : options(given) {
    check(options);
    monitor.executor = &pool;
  }

  Passage temper(Particles& particles) {
    return tempering::temper(particles, options, key.split(1), monitor,
                             [&](double) { ++monitor.progress.done; });
  }
  Posterior finish(Vectors& vectors, const Passage& passage) const {
    Posterior posterior =
        posterior_at(vectors.path().density(), vectors.cloud().theta, options.keep, options.limits);
    passage.describe(posterior);
    return posterior;
  }

  const TemperingOptions& options;
  Key key = Key::from_seed(options.seed);
  ThreadPool pool{options.threads};
  Monitor monitor{options.progress};
};

/// Whether the density of a model's blocks is the whole model, as far as a few replays show.
bool is_whole(Density& density, const TemperingOptions& options) {
  constexpr std::size_t kReplays = 16;
  const std::size_t d = density.dimension();
  std::vector<double> theta(kReplays * d), base(kReplays), rest(kReplays), possible;
  density.draw_references(Key{}, theta);
  density.split(theta, base, rest);
  for (std::size_t i = 0; i < theta.size(); ++i) {
    if (std::isfinite(base[i / d] + rest[i / d])) possible.push_back(theta[i]);
  }
  try {
    if (!possible.empty()) posterior_at(density, possible, {}, options.limits);
    return possible.size() > d;
  } catch (const Error& error) {
    if (error.cause() != Cause::Model) throw;
    return false;
  }
}

/// Null if the particles must be traces.
std::unique_ptr<Density> density_for(const Model& model, const TemperingOptions& options) {
  if (options.kernel.bind) return nullptr;
  std::string lack = "its blocks are not the whole model, or it has no latent";
  try {
    std::unique_ptr<Density> density = differentiable_density(model, options.limits);
    if (density->dimension() > 0 && (!density->replays() || is_whole(*density, options)))
      return density;
  } catch (const Error& refusal) {
    if (refusal.cause() != Cause::Unsupported) throw;
    lack = refusal.what();
  }
  if (options.moves == TemperedMoves::Independent || options.moves == TemperedMoves::Hamiltonian)
    fail(Cause::Unsupported, "these moves need the model's density, and it has none: ", lack);
  return nullptr;
}

}  // namespace

Assimilation assimilate(const Model* before, const Array& theta, const Model& batch,
                        const TemperingOptions& options) {
  Call call(options);
  const std::unique_ptr<Density> density = batch.density();
  check_vectors(*density, options);
  const std::size_t d = density->dimension();
  std::unique_ptr<Vectors> vectors;
  if (before == nullptr) {
    vectors = Vectors::start(*density, options, call.key.split(0), call.monitor);
  } else if (const auto earlier = before->density();
             earlier->dimension() == d && theta.size() == options.particles * d) {
    vectors = std::make_unique<Vectors>(batch_path(*earlier, *density),
                                        std::vector(theta.data(), theta.data() + theta.size()),
                                        options.moves, call.key.split(0), call.monitor);
  } else {
    fail(Cause::Unsupported, "a core-set needs the same latents for every batch, but they have ",
         earlier->dimension(), " dimensions for the data so far and ", d, " for this batch");
  }
  Posterior posterior = call.finish(*vectors, call.temper(*vectors));
  const Shape shape{static_cast<std::int64_t>(options.particles), static_cast<std::int64_t>(d)};
  return {Array(vectors->cloud().theta, shape), std::move(posterior)};
}

}  // namespace tempering

Posterior tempered_smc(Density& density, const TemperingOptions& options) {
  tempering::Call call(options);
  const auto vectors = tempering::Vectors::start(density, options, call.key.split(0), call.monitor);
  const tempering::Passage passage = call.temper(*vectors);
  if (!options.betas.empty()) return call.finish(*vectors, passage);
  const std::size_t recovered = vectors
                                    ->recover_modes(passage.log_evidence, 2 * options.particles,
                                                    call.key.split(2), call.monitor)
                                    .size();
  tempering::Estimate bridged = vectors->log_normaliser(passage.log_evidence);
  // Mass that the particles found late is missing from the product, and they may still be on their
  // way to it.
  const bool found_late = bridged.value - passage.log_evidence >
                          3 * std::hypot(bridged.standard_error, passage.standard_error);
  if (found_late && !options.steps) {
    constexpr std::size_t kMoreRounds = 30;
    for (std::size_t round = 0; round < kMoreRounds; ++round) vectors->move(0);
    bridged = vectors->log_normaliser(bridged.value);
  }
  Posterior posterior = call.finish(*vectors, passage);
  posterior.stats["recovered_modes"] = counted(recovered);
  // The errors of the stages add up, while a bridge has only that of the last population.
  const auto [log_evidence, error] = bridged;
  if (found_late || (2 * error < passage.standard_error && passage.steps.size() > 1)) {
    posterior.evidence_estimate = log_evidence;
    posterior.stats["log_evidence_se"] = error;
  }
  return posterior;
}

Posterior tempered_smc(const Block& block, const TemperingOptions& options) {
  return tempered_smc(*block_density(block), options);
}

Posterior tempered_smc(const Model& model, const TemperingOptions& options) {
  const auto on_traces = [&] {
    tempering::Call call(options);
    tempering::Traces traces(model, options, call.key.split(0), call.monitor, true);
    const tempering::Passage passage = call.temper(traces);
    Posterior posterior = traces.result();
    passage.describe(posterior);
    return posterior;
  };
  const std::unique_ptr<Density> density = tempering::density_for(model, options);
  Posterior posterior = density ? tempered_smc(*density, options) : on_traces();
  posterior.engine = model.engine();
  return posterior;
}

}  // namespace worldfork

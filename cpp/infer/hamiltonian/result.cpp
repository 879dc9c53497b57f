#include "infer/hamiltonian/result.hpp"

#include <algorithm>

#include "infer/chains.hpp"
#include "infer/counts.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::hamiltonian {
namespace {

void add_statistics(Posterior& posterior, std::span<Record* const> chains, bool trees) {
  const std::size_t draws = posterior.size() / chains.size();
  const auto add = [&](const char* name, auto Transition::* field, DType dtype) {
    Array values = Array::uninitialised({static_cast<std::int64_t>(posterior.size())}, dtype);
    double* out = values.fill_span().data();
    for (const Record* record : chains) {
      for (std::size_t k = 0; k < draws; ++k) *out++ = record->transitions[k].*field;
    }
    posterior.draw_stats[name] = values;
  };
  add("lp", &Transition::log_density, DType::Real);
  add("energy", &Transition::energy, DType::Real);
  add("acceptance_rate", &Transition::acceptance, DType::Real);
  add("step_size", &Transition::step_size, DType::Real);
  add("n_steps", &Transition::steps, DType::Int);
  add("diverging", &Transition::diverged, DType::Bool);
  if (trees) {
    add("tree_depth", &Transition::depth, DType::Int);
    add("reached_max_treedepth", &Transition::exhausted, DType::Bool);
  }

  double leapfrogs = 0;
  std::vector<double> metrics;
  for (const Record* record : chains) {
    leapfrogs += static_cast<double>(record->chain.leapfrogs());
    metrics.push_back(static_cast<double>(record->chain.metric_kind()));
  }
  posterior.stats["leapfrogs"] = {leapfrogs, DType::Int};
  posterior.stats["metric"] = Array(metrics).as(DType::Int);
}

/// At the draw `position`, which `unkept` later ones followed.
ChainState state_of(const Chain& chain, std::span<const double> position, std::size_t unkept) {
  ChainState state{.key = chain.key(), .steps = chain.transitions() - unkept};
  chain.save(state.tuning);
  state.tuning[{"transitions"}] = {static_cast<double>(state.steps)};
  state.tuning[{"position"}].assign(position.begin(), position.end());
  return state;
}

// No smaller step cures divergences at a place where the model has no density.
std::string cure_for_divergences(Density& density, std::span<Record* const> chains,
                                 double divergences, const HamiltonianSettings& settings) {
  std::size_t faults = 0;
  for (const Record* record : chains) faults += record->faults;
  if (2 * static_cast<double>(faults) > divergences) {
    const Record* worst = *std::ranges::max_element(chains, {}, &Record::faults);
    if (const std::string fault = density.diagnose(worst->fault); !fault.empty()) {
      return text("most stepped to where the model has no finite density or gradient, as at ",
                  fault, ". Bound the latents so that they cannot go there, or reparameterise");
    }
  }
  return text(settings.step_size ? "lower step_size" : "raise target_accept towards 1",
              ", or reparameterise (non-centre a hierarchical model)");
}

}  // namespace

Posterior posterior_at(Density& density, std::span<const double> positions,
                       std::vector<double> weights, const Selector& keep, const Limits& limits) {
  Mentions mentions;
  Ancestry sites(positions.size() / density.dimension(), limits.memory);
  Returns returns = density.write_back(positions, mentions.track(keep, "keep"), sites);
  mentions.check();
  Posterior posterior{.engine = "graph",
                      .draws = Draws(std::move(sites), std::move(weights)),
                      .returns = std::move(returns)};
  posterior.stats["missing"] = counted(density.missing());
  return posterior;
}

Posterior assemble(Density& density, std::deque<Record>& records,
                   const HamiltonianSettings& settings, const HamiltonianOptions& options) {
  std::vector<Record*> chains;
  std::size_t draws = options.draws;
  for (Record& record : records) {
    if (record.transitions.empty()) continue;
    chains.push_back(&record);
    draws = std::min(draws, record.transitions.size());
  }
  const auto each = static_cast<std::ptrdiff_t>(draws * density.dimension());
  std::vector<double> positions;
  positions.reserve(chains.size() * each);
  for (Record* record : chains) {
    const std::vector<double> own = std::move(record->positions);
    positions.insert(positions.end(), own.begin(), own.begin() + each);
  }

  Posterior posterior = posterior_at(density, positions, {}, options.keep, options.limits);
  posterior.method = settings.steps == 0 ? "nuts" : "hmc";
  posterior.chains = chains.size();
  add_statistics(posterior, chains, settings.steps == 0);
  for (std::size_t end = 0; const Record* record : chains) {
    const auto last = std::span(positions).first(end += each).last(density.dimension());
    posterior.chain_states.push_back(
        state_of(record->chain, last, record->transitions.size() - draws));
  }
  warn_if_interrupted(posterior, options.chains, options.draws);
  warn_of_trajectories(posterior, [&](double divergences) {
    return cure_for_divergences(density, chains, divergences, settings);
  });
  warn_if_chains_disagree(posterior, positions);
  return posterior;
}

}  // namespace worldfork::hamiltonian

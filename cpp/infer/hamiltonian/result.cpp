#include "infer/hamiltonian/result.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worldfork/core/error.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::hamiltonian {
namespace {

constexpr double kClearDisagreement = 1.05;
constexpr std::size_t kFewestDrawsToCompare = 100;
constexpr double kExhaustedShare = 0.01;

// The largest split R-hat of θ (Gelman and Rubin 1992). It only decides whether to warn at once: a
// summary gives the rank-normalised one of every site.
double disagreement(std::span<const double> positions, std::size_t chains, std::size_t draws) {
  const std::size_t d = positions.size() / chains / draws;
  const std::size_t length = draws / 2;
  Moments means(d);
  Moments variances(d);
  std::vector<double> row(d);
  for (std::size_t half = 0; half < 2 * chains; ++half) {
    Moments moments(d);
    const std::size_t first = half / 2 * draws + half % 2 * length;
    for (std::size_t k = first; k < first + length; ++k) moments.add(&positions[k * d]);
    for (std::size_t i = 0; i < d; ++i) row[i] = moments.mean(i);
    means.add(row.data());
    for (std::size_t i = 0; i < d; ++i) row[i] = moments.variance(i);
    variances.add(row.data());
  }
  double largest = 0;
  for (std::size_t i = 0; i < d; ++i)
    largest = std::max(largest, means.variance(i) / variances.mean(i));
  return std::sqrt(1 - 1 / static_cast<double>(length) + largest);
}

double total(const Array& values) {
  return std::accumulate(values.elements().begin(), values.elements().end(), 0.0);
}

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
  posterior.stats["divergences"] = {total(posterior.draw_stats["diverging"]), DType::Int};
  posterior.stats["leapfrogs"] = {leapfrogs, DType::Int};
  posterior.stats["metric"] = Array(metrics).as(DType::Int);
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

void add_warnings(Posterior& posterior, Density& density, std::span<Record* const> chains,
                  std::span<const double> positions, const HamiltonianSettings& settings,
                  const HamiltonianOptions& options) {
  const auto warn = [&](const auto&... pieces) { posterior.warnings.push_back(text(pieces...)); };
  const std::size_t size = posterior.size();
  const std::size_t draws = size / posterior.chains;
  if (size < options.chains * options.draws) {
    warn("sampling was interrupted: the result holds ", draws, " of ", options.draws,
         " draws from ", posterior.chains, " of ", options.chains, " chains");
  }
  if (const double divergences = posterior.stats["divergences"].item(); divergences > 0) {
    warn(divergences, " of ", size,
         " draws ended in a divergence, so part of the posterior may be ",
         "missed: ", cure_for_divergences(density, chains, divergences, settings));
  }
  const double exhausted =
      settings.steps == 0 ? total(posterior.draw_stats["reached_max_treedepth"]) : 0;
  if (exhausted > kExhaustedShare * static_cast<double>(size)) {
    warn(exhausted, " of ", size, " draws stopped at max_depth=", settings.max_depth,
         ", so the chains move slowly: raise it, lengthen the warmup or reparameterise");
  }
  if (draws < kFewestDrawsToCompare) return;
  if (const double r_hat = disagreement(positions, posterior.chains, draws);
      r_hat > kClearDisagreement) {
    warn("the chains have not converged (split R-hat reaches ", std::round(100 * r_hat) / 100,
         "), so the draws are not to be trusted: the summary names the sites");
  }
}

}  // namespace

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

  Mentions mentions;
  Ancestry sites(chains.size() * draws, options.limits.memory);
  Returns returns = density.write_back(positions, mentions.track(options.keep, "keep"), sites);
  mentions.check();
  Posterior posterior{.method = settings.steps == 0 ? "nuts" : "hmc",
                      .engine = "graph",
                      .draws = Draws(std::move(sites)),
                      .returns = std::move(returns),
                      .chains = chains.size()};
  posterior.stats["missing"] = {static_cast<double>(density.missing()), DType::Int};
  add_statistics(posterior, chains, settings.steps == 0);
  add_warnings(posterior, density, chains, positions, settings, options);
  return posterior;
}

}  // namespace worldfork::hamiltonian

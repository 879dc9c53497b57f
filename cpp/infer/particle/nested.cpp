#include "infer/particle/nested.hpp"

#include <algorithm>
#include <cmath>

#include "infer/particle/chains.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::particle {
namespace {

constexpr double kFewEffective = 3, kManyParticles = 30;
constexpr std::size_t kBytesPerParticle = 32;

/// Each stage has a stream for each. Those of the moves count up from the last.
enum Purpose : std::uint64_t { kDraw, kStart, kResult, kResample, kMove };

Smc2Options checked(const Smc2Options& options, const SmcOptions& filter) {
  check_step_size(options.step_size);
  if (options.parameter_particles == 0)
    fail(Cause::Option, "parameter_particles must be at least 1");
  if (!(options.parameter_threshold >= 0 && options.parameter_threshold <= 1)) {
    fail(Cause::Option, "parameter_threshold must be from 0 to 1, not ",
         options.parameter_threshold);
  }
  if (options.step_size && (options.moves == 0 || options.parameter_threshold == 0)) {
    fail(Cause::Option, "step_size would be ignored, since the parameters are never moved");
  }
  check_plain("smc2", filter);
  const std::size_t room = filter.limits.memory / kBytesPerParticle / checked_size(filter);
  if (options.parameter_particles > room) {
    fail(Cause::Limit, options.parameter_particles, " filters of ", filter.particles,
         " particles do not fit in ", filter.limits.memory,
         " bytes: use fewer, or raise the limit memory");
  }
  return options;
}

}  // namespace

Nested::Nested(const Model& model, const Smc2Options& options, SmcOptions filter, Key key,
               Monitor& monitor)
    : model_(model),
      options_(checked(options, filter)),
      filter_(std::move(filter)),
      key_(key),
      monitor_(monitor),
      parameters_(options.parameters, filter_.policy),
      prefix_(parameters_, filter_.policy),
      weights_(options.parameter_particles) {
  filter_.policy.pardons = &state_.pardons;
  draw_parameters();
}

Chance Nested::chance_for(std::uint64_t purpose) const {
  return Chance(key_.split(state_.stages).split(purpose));
}

std::unique_ptr<Population> Nested::populate(std::size_t size, Key key) const {
  return model_.populate({.size = size,
                          .key = key,
                          .watch = parameters_.selector(),
                          .share_prefix = filter_.share_prefix,
                          .limits = filter_.limits,
                          .monitor = &monitor_});
}

/// From the priors or guides, with nothing where a run ended among them.
void Nested::draw_parameters() {
  const std::size_t size = weights_.size();
  const auto runs = populate(size, chance_for(kDraw).key());
  Ancestry sites(size, filter_.limits.memory);
  std::vector<double> log_weights(size);
  const Step step{.policy = &filter_.policy, .log_weight = log_weights, .sink = &sites};
  prefix_.open();
  runs->advance(step);
  prefix_.close();
  try {
    parameters_.close();
  } catch (const Error&) {
    while (runs->advance(step)) continue;  // a name that is reached late has a better message
    throw;
  }
  monitor_.progress.total = runs->stats().barriers;
  names_.resize(parameters_.count());
  for (const Column& column : sites.generations().back().columns)
    names_[parameters_.index_of(column.address)] = column.address;
  state_.values.resize(size);
  for (Lane lane = 0; lane < size; ++lane) {
    const Path path = trace_path(sites, {}, lane, nullptr);
    if (path.fields->size() == parameters_.count() || log_weights[lane] > -kInfinity) {
      state_.values[lane] = parameters_.values_in(path);
    }
  }
  if (std::ranges::any_of(state_.values, [](const auto& values) { return !values; }))
    last_zero_ = runs->last_zero_weight();
}

/// The log density with which a run draws these values.
double Nested::log_proposal(const Values& values, Key key) {
  Policy pinned = filter_.policy;
  Pardons repeated;  // the filter will meet them again
  pinned.pardons = &repeated;
  parameters_.pin(values, pinned);
  Ancestry sites(1, filter_.limits.memory);
  std::vector<double> log_weight(1);
  const auto run = populate(1, key);
  prefix_.open(&values);
  run->advance({.policy = &pinned, .log_weight = log_weight, .sink = &sites});
  return prefix_.close();
}

void Nested::start(Filters& filters) {
  Chance chance = chance_for(kStart);
  const std::size_t size = weights_.size();
  std::vector<double> log_proposals(size);
  for (std::size_t i = 0; i < size; ++i) {
    if (state_.values[i]) log_proposals[i] = log_proposal(*state_.values[i], chance.key());
    if (!std::isfinite(log_proposals[i])) state_.values[i].reset();
  }
  if (std::ranges::none_of(state_.values, &std::optional<Values>::has_value)) refuse_extinct("");
  state_.log_evidences.assign(size, -kInfinity);
  state_.log_weights.assign(size, -kInfinity);
  filters.challenge(state_.values, chance.key(), [&](std::size_t i, double log_evidence) {
    state_.log_evidences[i] = log_evidence;
    state_.log_weights[i] = log_evidence - log_proposals[i];
    return true;
  });
  state_.stages = 1;
  exponentiate();
}

void Nested::resume(State state) {
  state_ = std::move(state);
  exponentiate();
}

void Nested::reweigh(std::span<const double> log_evidences) {
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (state_.log_weights[i] == -kInfinity) continue;
    state_.log_weights[i] += log_evidences[i] - state_.log_evidences[i];
    state_.log_evidences[i] = log_evidences[i];
  }
  ++state_.stages;
  exponentiate();
}

void Nested::exponentiate() {
  sums_ =
      weight_kernels().exponentiate(state_.log_weights.data(), weights_.data(), weights_.size());
}

void Nested::refuse_extinct(std::string last_zero) const {
  if (last_zero.empty()) last_zero = last_zero_;
  if (last_zero.empty())
    fail(Cause::Numerical, "no parameter particle is left: ", state_.pardons.first);
  fail(Cause::ZeroWeight, "every one of the ", weights_.size(),
       " parameter particles has zero weight; the last lost it at ", last_zero);
}

double Nested::log_evidence() const {
  return state_.log_normaliser + sums_.log_mean(weights_.size());
}

void Nested::refresh(Filters& filters) {
  if (state_.effective_sizes.size() < state_.stages) {
    const double size = effective_size();
    const bool degenerate = sums_.degenerate(options_.parameter_threshold, weights_.size());
    if (degenerate) resample(filters);
    state_.effective_sizes.push_back(size);
    state_.resampled.push_back(degenerate ? 1 : 0);
  }
  for (; state_.moves_due > 0; --state_.moves_due) move(filters);
}

Walk Nested::fitted_walk(Rng& rng) const {
  std::vector<Expr> points;
  std::vector<double> shares;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (weights_[i] == 0) continue;
    points.emplace_back(Array(parameters_.locate(state_.values[i].value(), rng)));
    shares.push_back(weights_[i] / sums_.total);
  }
  const std::size_t dimension = points[0].size();
  check_coordinates(dimension, filter_.limits.memory);
  Walk walk = state_.walk.value_or(Walk(dimension, options_.step_size.value_or(kFirstStepSize)));
  // So few particles have no covariance to speak of, and the last steps stay.
  if (options_.step_size || effective_size() < 2) return walk;
  const Expr share = Array(shares), rows = stack(points), centred = rows - matmul(share, rows);
  walk.fit(matmul(transpose(centred) * share, centred),
           std::min(1.0, std::pow(static_cast<double>(dimension) / effective_size(), 2)));
  return walk;
}

void Nested::resample(Filters& filters) {
  Chance chance = chance_for(kResample);
  Walk walk = fitted_walk(chance.rng());
  Resampler resampler;
  const std::span<const Lane> ancestors =
      resampler(Resampling::Systematic, weights_, sums_.total, weights_.size(), chance.rng());
  filters.select(ancestors, chance.key());
  const Thetas values = state_.values;
  const std::vector<double> log_evidences = state_.log_evidences;
  for (std::size_t i = 0; i < ancestors.size(); ++i) {
    state_.values[i] = values[ancestors[i]];
    state_.log_evidences[i] = log_evidences[ancestors[i]];
  }
  state_.walk = std::move(walk);
  state_.log_normaliser = log_evidence();
  state_.moves_due = options_.moves;
  std::ranges::fill(state_.log_weights, 0);
  exponentiate();
}

void Nested::move(Filters& filters) {
  Chance chance = chance_for(kMove + state_.moves_due);
  const auto step = [&](std::vector<double> theta) {
    return state_.walk.value().step(std::move(theta), chance.rng());
  };
  Thetas proposals(weights_.size());
  std::vector<double> log_jacobians(weights_.size());
  for (std::size_t i = 0; i < proposals.size(); ++i) {
    Parameters::Proposal made = parameters_.propose(state_.values[i].value(), chance.rng(), step);
    log_jacobians[i] = made.log_jacobians;
    if (std::isfinite(made.log_jacobians)) proposals[i] = std::move(made.values);
  }
  std::vector<std::pair<std::size_t, double>> taken;
  filters.challenge(proposals, chance.key(), [&](std::size_t i, double log_evidence) {
    if (!chance.accepts(log_evidence - state_.log_evidences[i] + log_jacobians[i])) return false;
    taken.emplace_back(i, log_evidence);
    return true;
  });
  for (const auto& [i, log_evidence] : taken) {
    state_.values[i] = std::move(proposals[i]);
    state_.log_evidences[i] = log_evidence;
  }
  state_.proposed += static_cast<double>(proposals.size());
  state_.accepted += static_cast<double>(taken.size());
}

Posterior Nested::result(const std::function<Path(std::size_t, Chance&, const Path*)>& draw,
                         const SmcOptions& kept) const {
  Chance chance = chance_for(kResult);
  std::vector<Path> paths;
  paths.reserve(weights_.size());
  std::vector<const Path*> draws;
  for (std::size_t i = 0; i < weights_.size(); ++i) {  // one of zero weight shows another's run
    if (state_.log_weights[i] > -kInfinity)
      paths.push_back(draw(i, chance, paths.empty() ? nullptr : &paths.back()));
    draws.push_back(paths.data() + std::max<std::size_t>(paths.size(), 1) - 1);
  }
  Posterior posterior = gather("smc2", model_, kept, draws, weights_);
  posterior.evidence_estimate = log_evidence();
  posterior.stats["ess"] = effective_size();
  posterior.stats["ess_history"] = Array(state_.effective_sizes);
  posterior.stats["resampled"] = Array(state_.resampled).as(DType::Bool);
  posterior.stats["acceptance_rate"] = state_.accepted / state_.proposed;
  add_count(posterior, "particles", filter_.particles);
  add_count(posterior, "parameter_particles", weights_.size());
  report_pardons(posterior, state_.pardons);
  double least = effective_size();
  for (const double size : state_.effective_sizes) least = std::min(least, size);
  if (least < kFewEffective && static_cast<double>(weights_.size()) >= kManyParticles) {
    posterior.warnings.push_back(text(
        "the parameters' effective sample size fell to ", std::round(10 * least) / 10,
        ", so the estimates may be far off: use more parameter_particles, or narrower priors"));
  }
  warn_of_rejections(posterior, state_.accepted, state_.proposed);
  return posterior;
}

}  // namespace worldfork::particle

// The ancestor of a given future is drawn in proportion to W γ_T(past, future) / γ_t(past)
// (Lindsten, Jordan and Schön 2014). Scoring stops as soon as the candidates are in one state: the
// rest of the ratio is then the same for all, so nothing is approximated.
//
// The noise of moves is part of the record, which makes resample-move an ordinary filter over
// records. A future is then scored with its moves executed, and they add nothing to the ratio.
#include "infer/particle/trajectory.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "infer/chains.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::particle {
namespace {

constexpr double kRepeatTolerance = 1e-9;
constexpr std::size_t kStageWork = 200;
/// Marks the column of the moves' keys: no site of this kind is ever kept.
constexpr SiteKind kNoise = SiteKind::Factor;

bool has_rivals(std::span<const double> log_weights) {
  const auto alive = [](double log_weight) { return log_weight > -kInfinity; };
  const auto first = std::ranges::find_if(log_weights, alive);
  return first != log_weights.end() && std::any_of(first + 1, log_weights.end(), alive);
}

}  // namespace

void save_trajectories(std::span<const Trajectory> trajectories, ChainState& state) {
  for (const Trajectory& trajectory : trajectories) {
    std::vector<double>& sizes = state.tuning[{"stages", state.runs.size()}];
    std::vector<double>& noise = state.tuning[{"noise", state.runs.size()}];
    SiteValues& run = state.runs.emplace_back();
    for (const Stage& stage : trajectory.stages) {
      run.insert(run.end(), stage.latents.begin(), stage.latents.end());
      sizes.push_back(static_cast<double>(stage.latents.size()));
      noise.push_back(static_cast<double>(stage.noise.value));
    }
  }
}

std::vector<Trajectory> saved_trajectories(const ChainState& state, std::size_t count) {
  std::vector<Trajectory> trajectories;
  for (std::span rest : saved_runs(state, count)) {
    const Address name{"stages", trajectories.size()};
    const std::size_t stages = state.tuning.contains(name) ? state.tuning.at(name).size() : 0;
    const auto sizes = saved_numbers(state.tuning, name, std::max<std::size_t>(stages, 1));
    const auto noise = saved_numbers(state.tuning, {"noise", trajectories.size()}, stages);
    Trajectory& trajectory = trajectories.emplace_back();
    for (std::size_t i = 0; i < stages; ++i) {
      const auto own = rest.first(
          static_cast<std::size_t>(std::clamp(sizes[i], 0.0, static_cast<double>(rest.size()))));
      trajectory.stages.push_back(
          {{own.begin(), own.end()},
           {static_cast<std::uint64_t>(std::clamp(noise[i], 0.0, 0x1p53))}});
      rest = rest.subspan(own.size());
    }
  }
  return trajectories;
}

void move_and_record(Sweep& sweep, Chance& chance,
                     std::optional<std::pair<std::size_t, Key>> kept) {
  const std::span<double> keys = sweep.paths().column({"noise"}, kNoise, {}, DType::Int);
  for (double& key : keys) key = static_cast<double>(chance.key().value >> kSpareKeyBits);
  if (kept) keys[kept->first] = static_cast<double>(kept->second.value);
  sweep.rejuvenate([keys](Lane lane) { return Key{static_cast<std::uint64_t>(keys[lane])}; });
}

void read_stage(const Generation& generation, Lane row, Stage& stage) {
  stage.latents.clear();
  for (const Column& column : generation.columns) {
    const std::optional<std::size_t> place = place_of(column, row);
    if (column.kind == kNoise) stage.noise = {static_cast<std::uint64_t>(column.values[row])};
    if (!place || column.kind != SiteKind::Sample) continue;
    Array value = Array::uninitialised(column.shape, column.dtype);
    for (std::size_t e = 0; double& x : value.fill_span())
      x = column.at(*place, e++, generation.rows);
    stage.latents.emplace_back(column.address, std::move(value));
  }
}

void read_trajectory(const Ancestry& ancestry, Lane lane, Trajectory& trajectory) {
  const auto& generations = ancestry.generations();
  trajectory.stages.resize(generations.size());
  for (std::size_t g = generations.size(); g-- > 0;) {
    read_stage(generations[g], lane, trajectory.stages[g]);
    if (g > 0) lane = generations[g].parents[lane];
  }
}

SmcOptions for_stages(const std::string& method, SmcOptions options) {
  if (options.policy.kernel) {
    fail(Cause::Option, method,
         " must weigh given values, and a site kernel weighs only those that it draws: ",
         "give the sites a proposal instead");
  }
  options.keep = options.keep | Selector::kind(SiteKind::Sample);
  return options;
}

void Follower::Roll::begin(const Pins& pins, std::size_t lanes) {
  pins_ = &pins;
  lanes_ = lanes;
  common_ = 0;
  own_.clear();
}

/// A latent that the stage lacks counts for more than all that it has.
std::size_t Follower::Roll::worth(const Address& address, SiteKind kind, const Shape& shape,
                                  DType dtype) const {
  if (kind != SiteKind::Sample) return 0;
  return pins_->find(address, shape, dtype) != nullptr ? 1 : pins_->values.size() + 1;
}

std::span<double> Follower::Roll::column(const Address& address, SiteKind kind, const Shape& shape,
                                         DType dtype) {
  common_ += worth(address, kind, shape, dtype);
  return waste_.room(shape.size() * lanes_);
}

void Follower::Roll::put(Lane lane, const Address& address, SiteKind kind, const Array& value) {
  own_.resize(lanes_);
  own_[lane] += worth(address, kind, value.shape(), value.dtype());
}

void Follower::Roll::settle(std::span<double> log_weights) const {
  if (own_.empty() && common_ == pins_->values.size()) return;
  for (Lane lane = 0; lane < lanes_; ++lane) {
    if (common_ + (own_.empty() ? 0 : own_[lane]) != pins_->values.size())
      log_weights[lane] = -kInfinity;
  }
}

Follower::Follower(std::string method, const Model& model, const SmcOptions& options,
                   Monitor& monitor)
    : method_(std::move(method)),
      model_(model),
      options_(options),
      monitor_(monitor),
      policy_(options.policy),
      mover_(options.rejuvenate) {
  policy_.pins = &pins_;
  policy_.witness = [this](const Site& site, std::size_t /*lane*/) { check_measure(site); };
  policy_.witnessed = Selector::kind(SiteKind::Sample);
}

void Follower::check_measure(const Site& site) {
  if (site.law.dtype() != DType::Real || heard_.find(site) == nullptr) return;
  const bool atom = site.law.name() == "Delta";
  if (std::exchange(atoms_[heard_.next - 1], atom) != !atom) return;
  fail(Cause::Unsupported, describe(site.address, site.location),
       " is a Delta in some runs and has a density in others, so ", method_,
       " cannot compare them: give the two cases different names");
}

void Follower::fail_to_repeat() const {
  fail(Cause::Model, method_,
       " gives a run its own latents again, and the run then had another density. ",
       "The model has randomness without a site, such as rng(), an effect or a generator of its "
       "own: ",
       "draw it with sample, or use a method that repeats no run, such as pimh");
}

bool Follower::advance(Population& lanes, const Trajectory& trajectory, std::size_t index,
                       std::span<double> log_weights, Sink* sink) {
  if (index > 0 && options_.rejuvenate.bind) {
    mover_.move(
        lanes, policy_, [key = trajectory.noise(index)](Lane /*lane*/) { return key; }, monitor_);
  }
  pins_ = {.values = trajectory.latents(index)};
  heard_ = sink == &roll_ ? pins_ : Pins{};
  atoms_.assign(heard_.values.size(), std::nullopt);
  monitor_.poll(kStageWork);
  return lanes.advance({.policy = &policy_, .log_weight = log_weights, .sink = sink});
}

Lane Follower::draw_ancestor(Population& present, std::span<const double> log_weights,
                             const Trajectory& future, std::size_t first, Chance& chance) {
  scores_.assign(log_weights.begin(), log_weights.end());
  std::unique_ptr<Population> lanes;
  bool waiting = true;
  for (std::size_t index = first; waiting && has_rivals(scores_); ++index) {
    if ((lanes ? *lanes : present).converged(scores_)) break;
    if (!lanes) lanes = present.fork(chance.key());
    roll_.begin(pins_, scores_.size());
    waiting = advance(*lanes, future, index, scores_, &roll_);
    roll_.settle(scores_);
    ++stages_scored_;
  }
  weights_.resize(scores_.size());
  if (weight_kernels().exponentiate(scores_.data(), weights_.data(), scores_.size()).log_scale ==
      -kInfinity) {
    fail_to_repeat();
  }
  return static_cast<Lane>(chance.pick(weights_));
}

/// Two lanes take the values, so that randomness without a site shows as a difference.
Path Follower::replay(const Trajectory& trajectory, Key key, const Path* like) {
  std::array<double, 2> log_weights{};
  const std::unique_ptr<Population> lanes = model_.populate({.size = log_weights.size(),
                                                             .key = key,
                                                             .watch = options_.keep,
                                                             .movable = movable_sites(options_),
                                                             .lag = options_.lag,
                                                             .limits = options_.limits,
                                                             .monitor = &monitor_});
  Ancestry sites(log_weights.size(), options_.limits.memory);
  const bool moved = has_moves(options_);
  std::size_t index = 0;
  while (advance(*lanes, trajectory, index, log_weights, moved ? nullptr : &sites)) ++index;
  const auto [first, second] = log_weights;
  if (!std::isfinite(first) ||
      !(std::abs(first - second) <= kRepeatTolerance * (1 + std::abs(first))))
    fail_to_repeat();
  if (moved) lanes->paths(sites);
  return trace_path(sites, lanes->returns(), 0, like);
}

}  // namespace worldfork::particle

#include "infer/hamiltonian/chain.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "worldfork/core/error.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork::hamiltonian {
namespace {

constexpr double kFirstStepSize = 0.1;
constexpr double kFirstTarget = 0.8;
constexpr double kTargetAfterDivergences = 0.95;
constexpr int kLongestSearch = 300;
constexpr std::size_t kLooseVectors = 6;  // the momenta and scratch of a `Trajectory`

}  // namespace

Chain::Chain(const HamiltonianSettings& settings, const State& start, double gradient_cost, Key key)
    : settings_(settings),
      key_(key),
      kernels_(trajectory_kernels()),
      memory_(3 * Trajectory::kPoints + kLooseVectors + 3 * settings.max_depth,
              start.position.size()),
      adaptation_(settings, start.gradient, gradient_cost),
      step_size_(settings.step_size.value_or(kFirstStepSize)),
      target_accept_(settings.target_accept.value_or(kFirstTarget)),
      averaging_(step_size_, target_accept_) {
  std::size_t used = 0;
  const auto take = [&](std::size_t count = 1) {
    return memory_[std::exchange(used, used + count)];
  };
  Trajectory& t = trajectory_;
  t.dimension = start.position.size();
  t.stride = memory_.stride();
  t.metric = metric().view();
  for (Point& point : t.points) point = {take(), take(), take()};
  for (double** vector : {&t.end_momentum[0], &t.end_momentum[1], &t.momentum_sum, &t.half_momentum,
                          &t.scratch[0], &t.scratch[1]}) {
    *vector = take();
  }
  for (double** levels : {&t.first_momenta, &t.last_momenta, &t.subtree_sums}) {
    *levels = take(settings.max_depth);
  }
  move_to(start);
  if (!settings.step_size) search_.emplace(step_size_);
}

void Chain::move_to(const State& state) {
  Point& point = trajectory_.points[trajectory_.draw];
  std::ranges::copy(state.position, point.position);
  std::ranges::copy(state.gradient, point.gradient);
  point.log_density = state.log_density;
  kernels_.refresh(trajectory_);
}

double Chain::final_step_size() const {
  const bool tuning = transitions_ < settings_.warmup && !settings_.step_size;
  return tuning && averaging_.count() > 0 ? averaging_.average() : step_size_;
}

void Chain::end_warmup() {
  step_size_ = final_step_size();
  settings_.warmup = std::min(settings_.warmup, transitions_);
}

void Chain::save(Tuning& tuning, const Address& prefix) const {
  const auto put = [&](const char* name, auto number) {
    tuning[Address(prefix).append(Part(name))] = {static_cast<double>(number)};
  };
  put("transitions", transitions_);
  put("step_size", search_ ? search_->step_size() : final_step_size());
  put("searching", search_.has_value());
  put("min_depth", min_depth_);
  metric().save(tuning, prefix);
}

bool Chain::is_saved(const Tuning& tuning, const Address& prefix) {
  return tuning.contains(Address(prefix).append(Part("transitions")));
}

void Chain::restore(const Tuning& tuning, const Address& prefix) {
  const auto get = [&](const char* name, double most) {
    return std::clamp(saved_numbers(tuning, Address(prefix).append(Part(name)), 1)[0], 0.0, most);
  };
  transitions_ = static_cast<std::size_t>(get("transitions", 0x1p53));
  step_size_ = get("step_size", kInfinity);
  search_ = get("searching", 1) == 0 ? std::nullopt : std::optional(StepSearch(step_size_));
  min_depth_ = static_cast<int>(get("min_depth", settings_.max_depth - 1));
  adaptation_.fix(Metric::saved(tuning, prefix, trajectory_.dimension));
  trajectory_.metric = metric().view();
  kernels_.refresh(trajectory_);
  end_warmup();
}

void Chain::follow(const Chain& other) {
  adaptation_ = other.adaptation_;
  step_size_ = other.step_size_;
  target_accept_ = other.target_accept_;
  averaging_ = other.averaging_;
  search_ = other.search_;
  trajectory_.metric = metric().view();
  const std::span<const double> gradient(other.state().gradient, trajectory_.dimension);
  move_to({other.position(), other.state().log_density, gradient});
}

void Chain::begin(double* request) {
  Trajectory& t = trajectory_;
  const Key key = key_.split(transitions_);
  Rng rng(search_ ? key.split(search_->trials()) : key);
  t.key = rng();
  for (std::size_t i = 0; i < t.dimension; ++i) t.momentum_sum[i] = rng.normal();
  std::fill(t.momentum_sum + t.dimension, t.momentum_sum + t.stride, 0);

  t.min_depth = min_depth_;
  t.max_depth = depth_limit(settings_, transitions_);
  t.fixed_steps = settings_.steps;
  t.step_size = step_size_;
  if (search_) {
    state_before_search_ = t.draw;
    t.fixed_steps = 1;
    t.step_size = search_->step_size();
  } else if (settings_.steps != 0 && !settings_.step_size) {
    // A fixed length could match the period of a well-whitened target, and go nowhere.
    t.step_size *= 0.5 + rng.uniform();
  }
  kernels_.begin(t, request);
}

bool Chain::conclude(double* request) {
  leapfrogs_ += trajectory_.steps;
  if (search_) {
    continue_search();
    begin(request);
    return false;
  }
  const Trajectory& t = trajectory_;
  last_ = {state().log_density,
           state().energy,
           t.acceptance,
           t.step_size,
           static_cast<std::uint32_t>(t.steps),
           static_cast<std::uint8_t>(t.depth),
           t.diverged,
           t.exhausted};
  if (++transitions_ <= settings_.warmup) adapt();
  return true;
}

void Chain::continue_search() {
  trajectory_.draw = state_before_search_;
  const bool found = search_->observe(trajectory_.acceptance);
  step_size_ = search_->step_size();
  if (found) {
    averaging_ = DualAveraging(step_size_, target_accept_);
    search_.reset();
  } else if (search_->trials() > kLongestSearch) {
    fail(Cause::Numerical,
         step_size_ > 1 ? "the log density is flat however far a step goes: the posterior is "
                          "improper, so give every latent a proper prior or some data"
                        : "no step is small enough to be accepted: the log density is not "
                          "continuous where the chain stands, or its gradient is wrong");
  }
}

// A settled chain that diverges at an ordinary step size needs a smaller one.
void Chain::heed_divergence() {
  const bool settled = transitions_ > settings_.warmup / 3 && averaging_.count() > 20;
  if (settings_.target_accept || !settled || last_.step_size > 1.5 * averaging_.average()) return;
  target_accept_ += std::max(0.0, kTargetAfterDivergences - target_accept_) / 3;
  averaging_.retarget(target_accept_);
}

// So does a target that the metric fails to whiten: its curvature may vary, and a step that suits
// the bulk would stick in the tails. In many dimensions the step is far from unstable anyway.
void Chain::heed_shape() {
  constexpr double kFewDimensions = 30;
  constexpr double kLeastRejection = 0.015;
  if (settings_.target_accept || settings_.metric == MetricKind::Diagonal) return;
  const double few = std::min(1.0, kFewDimensions / static_cast<double>(trajectory_.dimension));
  const double caution = std::pow(std::max(1.0, adaptation_.slowest_time()), 3 * few);
  const double rejection = std::max((1 - kFirstTarget) / caution, kLeastRejection);
  target_accept_ = std::max(target_accept_, 1 - rejection);
}

// A metric makes most directions turn together, after a time of π. That would end every trajectory
// before a curved or heavy-tailed direction, which no metric whitens, had been crossed. So trees
// are given the period of the slowest, rounded down, unless it is too near the others' to tell.
int Chain::least_depth() const {
  constexpr double kLongestTime = 16;
  constexpr double kRamp = 7;
  const double slowest = adaptation_.slowest_time();
  const double time =
      std::min(2 * std::numbers::pi * std::min(slowest, kRamp * (slowest - 1)), kLongestTime);
  return std::min(std::ilogb(std::max(time / step_size_, 1.0)), settings_.max_depth - 1);
}

void Chain::adapt() {
  using Change = MetricAdaptation::Change;
  const Change change = adaptation_.observe(state().position, state().gradient, last_.steps);
  if (change != Change::None) {
    trajectory_.metric = metric().view();
    kernels_.refresh(trajectory_);
  }
  if (settings_.step_size) return;

  if (last_.diverged) heed_divergence();
  step_size_ = averaging_.observe(last_.acceptance);
  if (transitions_ == settings_.warmup) {
    step_size_ = averaging_.average();
    min_depth_ = least_depth();
  } else if (change == Change::Jump) {
    heed_shape();
    search_.emplace(averaging_.average());
  }
}

}  // namespace worldfork::hamiltonian

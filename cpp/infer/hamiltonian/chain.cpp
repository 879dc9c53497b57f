#include "infer/hamiltonian/chain.hpp"

#include <algorithm>
#include <utility>

#include "worldfork/core/error.hpp"
#include "worldfork/random/rng.hpp"

namespace worldfork::hamiltonian {
namespace {

constexpr double kFirstStepSize = 0.1;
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
      averaging_(step_size_, settings.target_accept) {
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

void Chain::begin(double* request) {
  Trajectory& t = trajectory_;
  const Key key = key_.split(transitions_);
  Rng rng(search_ ? key.split(search_->trials()) : key);
  t.key = rng();
  for (std::size_t i = 0; i < t.dimension; ++i) t.momentum_sum[i] = rng.normal();
  std::fill(t.momentum_sum + t.dimension, t.momentum_sum + t.stride, 0);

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
    averaging_ = DualAveraging(step_size_, settings_.target_accept);
    search_.reset();
  } else if (search_->trials() > kLongestSearch) {
    fail(Cause::Numerical,
         step_size_ > 1 ? "the log density is flat however far a step goes: the posterior is "
                          "improper, so give every latent a proper prior or some data"
                        : "no step is small enough to be accepted: the log density is not "
                          "continuous where the chain stands, or its gradient is wrong");
  }
}

void Chain::adapt() {
  using Change = MetricAdaptation::Change;
  const Change change = adaptation_.observe(state().position, state().gradient, last_.steps);
  if (change != Change::None) {
    trajectory_.metric = metric().view();
    kernels_.refresh(trajectory_);
  }
  if (settings_.step_size) return;

  step_size_ = averaging_.observe(last_.acceptance);
  if (transitions_ == settings_.warmup) {
    step_size_ = averaging_.average();
  } else if (change == Change::Jump) {
    search_.emplace(averaging_.average());
  } else if (change == Change::Drift) {
    averaging_.restart_average();
  }
}

}  // namespace worldfork::hamiltonian

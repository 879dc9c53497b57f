// A lane's noise depends only on the key, the step and the lane, so threads change no result. The
// clock only decides how many of them a loop is worth.
#include "trace/steps/runs.hpp"

#include <algorithm>
#include <chrono>

#include "worldfork/core/error.hpp"

namespace worldfork::steps {
namespace {

constexpr double kPartNanoseconds = 10'000;
constexpr std::size_t kFirstStatesAtOnce = 64, kStateWork = 1000;

template <class Action>
double nanoseconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
  return std::max(spent.count(), 1.0);
}

/// Calls `body(first, last, worker)` over `count` items. `each` is the time of one item, which it
/// keeps up to date.
template <class Body>
void share(Executor* executor, Monitor* monitor, std::size_t count, double& each,
           const Body& body) {
  std::size_t begin = 0;
  if (each == 0 && count > 0) each = nanoseconds_of([&] { body(0, ++begin, 0); });
  const auto stretch = static_cast<std::size_t>(kPartNanoseconds / each) + 1;
  const auto work = static_cast<std::size_t>(each * static_cast<double>(count - begin));
  std::size_t done_here = 0;
  const auto part = [&](std::size_t index, std::size_t worker) {
    const std::size_t first = begin + index * stretch, last = std::min(first + stretch, count);
    body(first, last, worker);
    if (worker != 0) return;
    done_here += last - first;
    if (monitor != nullptr) monitor->poll(static_cast<std::size_t>(each * (last - first)));
  };
  const double spent = nanoseconds_of([&] {
    for_each_part(executor, workers_for(executor, work), (count - begin + stretch - 1) / stretch,
                  part);
  });
  if (done_here > 0) each = spent / static_cast<double>(done_here);
}

}  // namespace

Runs::Runs(Source source, Launch launch) : source_(std::move(source)), launch_(std::move(launch)) {
  check_size(size());
  states_ = source_.stepper->states(
      size(), source_.memory != nullptr ? source_.memory : std::pmr::get_default_resource());
  if (source_.feed == nullptr) return;
  dead_.reserve(size());
  flags_.reserve(size());
  if (source_.stepper->tiny) return;
  for (auto* lanes : {&cells_, &next_cells_, &free_cells_}) lanes->reserve(size());
  copies_.reserve(size());
}

Runs::Runs(const Runs& other, Key key)
    : source_(other.source_),
      launch_(other.launch_),
      states_(other.states_->clone()),
      step_(other.step_),
      cells_(other.cells_),
      dead_(other.dead_),
      some_dead_(other.some_dead_),
      loss_(other.loss_),
      missing_(other.missing_),
      nests_sampler_(other.nests_sampler_),
      step_nanoseconds_(other.step_nanoseconds_),
      copy_nanoseconds_(other.copy_nanoseconds_) {
  launch_.key = key;
}

std::unique_ptr<Population> Runs::fork(Key key) {
  return std::unique_ptr<Runs>(new Runs(*this, key));
}

void Runs::check_size(std::size_t lanes) const {
  if (lanes <= launch_.limits.memory / source_.stepper->state_bytes) return;
  fail(Cause::Limit, lanes, " states of ", source_.stepper->state_bytes, " bytes need more than ",
       launch_.limits.memory, " bytes: use fewer particles, or raise the limit `memory`");
}

bool Runs::advance(const Step& step) {
  if (!step.subset.empty() && step.subset.size() != size()) {
    fail(Cause::Unsupported, "the particles of a step model advance together: use its worlds()");
  }
  if (step.policy != nullptr && step.policy->kernel) {
    fail(Cause::Unsupported,
         "a site kernel reads the trace, which the steps engine does not keep: ",
         "run the model's worlds()");
  }
  if (step.log_weight.empty()) unheard_weights_.assign(size(), 0);
  const std::span<double> log_weights =
      step.log_weight.empty() ? unheard_weights_ : step.log_weight;
  for (std::size_t lane = 0; some_dead_ && lane < size(); ++lane) {
    if (dead_[lane] != 0) log_weights[lane] = -kInfinity;
  }
  if (source_.feed != nullptr) {
    take_step(step, log_weights);
    return true;
  }
  if (step_ < 0) take_step(step, log_weights);
  while (std::cmp_less(step_, source_.stepper->steps())) {
    take_step(step, log_weights);
    if (!step.to_end) return !some_dead_ || std::ranges::find(dead_, 0) != dead_.end();
  }
  return false;
}

void Runs::take_step(const Step& step, std::span<double> log_weights) {
  ledger_.open(step, launch_);
  const std::size_t threads = executor() != nullptr ? executor()->concurrency() : 1;
  while (workers_.size() < threads) workers_.push_back(std::make_unique<Worker>());
  const Key key = launch_.key.split(step_ + 1);
  for (const auto& worker : workers_) {
    worker->begin(ledger_, key, step_, log_weights.data(), source_.stepper->unwinds);
  }
  if (step_ < 0) {
    Worker& worker = *workers_[0];
    for (std::size_t first = 0; first < size(); first += kFirstStatesAtOnce) {
      worker.work(first, std::min(first + kFirstStatesAtOnce, size()),
                  [&] { states_->start(worker); });
      if (launch_.monitor != nullptr) launch_.monitor->poll(kFirstStatesAtOnce * kStateWork);
    }
    states_->fill(size());
  } else {
    share_lanes();
  }
  ledger_.flush();
  collect(step, log_weights);
  ++step_;
}

void Runs::share_lanes() {
  const void* input = source_.feed != nullptr ? *source_.feed : source_.stepper->input(step_);
  share(ledger_.concurrent() ? executor() : nullptr, launch_.monitor, size(), step_nanoseconds_,
        [&](std::size_t first, std::size_t last, std::size_t index) {
          Worker& worker = *workers_[index];
          worker.work(first, last, [&] { states_->step(worker, input, cells()); });
        });
}

void Runs::collect(const Step& step, std::span<const double> log_weights) {
  const Worker* first_pardon = nullptr;
  std::size_t missing = 0;
  for (const auto& worker : workers_) {
    some_dead_ |= worker->some_lack_weight;
    nests_sampler_ |= worker->nests_sampler;
    missing = std::max(missing, worker->most_missing);
    if (worker->loss && (!loss_ || loss_->step < step_ || loss_->lane < worker->loss->lane)) {
      loss_ = worker->loss;
    }
    if (worker->pardons.count == 0) continue;
    step.policy->pardons->count += worker->pardons.count;
    if (first_pardon == nullptr || worker->first_pardoned < first_pardon->first_pardoned) {
      first_pardon = worker.get();
    }
  }
  missing_ += missing;
  if (first_pardon != nullptr && step.policy->pardons->first.empty()) {
    step.policy->pardons->first = first_pardon->pardons.first;
  }
  if (!some_dead_) return;
  dead_.resize(size());
  std::ranges::transform(log_weights, dead_.begin(), [](double w) { return w == -kInfinity; });
}

void Runs::select(std::span<const Lane> ancestors) {
  check_size(ancestors.size());
  if (some_dead_) {
    flags_.resize(ancestors.size());
    std::ranges::transform(ancestors, flags_.begin(), [&](Lane lane) { return dead_[lane]; });
    dead_.swap(flags_);
    some_dead_ = std::ranges::find(dead_, 1) != dead_.end();
  }
  if (states_->size() > 0) {
    if (ancestors.size() == size() && !source_.stepper->tiny) {
      copy_duplicates(ancestors);
    } else if (cells_.empty()) {
      states_->gather(ancestors, executor());
    } else {
      next_cells_.resize(ancestors.size());
      std::ranges::transform(ancestors, next_cells_.begin(), [&](Lane a) { return cells_[a]; });
      states_->gather(next_cells_, executor());
      cells_.clear();
    }
  }
  launch_.size = ancestors.size();
}

/// The first child of each ancestor keeps its cell. The others take those of the childless.
void Runs::copy_duplicates(std::span<const Lane> ancestors) {
  enum : std::uint8_t { kChildless, kParent, kInherited };
  flags_.assign(size(), kChildless);
  for (const Lane ancestor : ancestors) flags_[ancestor] = kParent;
  free_cells_.clear();
  for (std::size_t lane = 0; lane < size(); ++lane) {
    if (flags_[lane] == kChildless) free_cells_.push_back(cell(lane));
  }
  copies_.clear();
  next_cells_.clear();
  for (const Lane ancestor : ancestors) {
    if (std::exchange(flags_[ancestor], kInherited) == kParent) {
      next_cells_.push_back(cell(ancestor));
    } else {
      next_cells_.push_back(free_cells_[copies_.size()]);
      copies_.push_back({.from = cell(ancestor), .to = next_cells_.back()});
    }
  }
  cells_.swap(next_cells_);
  share(executor(), launch_.monitor, copies_.size(), copy_nanoseconds_,
        [&](std::size_t first, std::size_t last, std::size_t /*worker*/) {
          states_->assign(std::span(copies_).subspan(first, last - first));
        });
}

bool Runs::converged(std::span<const double> log_weights) {
  std::optional<Lane> first;
  for (std::size_t lane = 0; lane < size(); ++lane) {
    if (log_weights[lane] == -kInfinity) continue;
    if (step_ < 0 || is_dead(lane)) return false;
    if (first && !states_->equal(*first, cell(lane))) return false;
    first = first.value_or(cell(lane));
  }
  return true;
}

Returns Runs::returns() {
  Returns all;
  all.objects.resize(size());
  for (std::size_t lane = 0; lane < size(); ++lane) {
    if (is_dead(lane)) continue;
    std::any result = states_->result(cell(lane));
    all.objects[lane] = source_.convert ? source_.convert(std::move(result)) : std::move(result);
  }
  return all;
}

PopulationStats Runs::stats() const {
  PopulationStats stats{.barriers = source_.stepper->steps(), .missing = missing_};
  if (nests_sampler_) stats.warnings.emplace_back(Enclosure::kWarning);
  return stats;
}

}  // namespace worldfork::steps

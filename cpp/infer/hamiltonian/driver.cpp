#include "infer/hamiltonian/driver.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "infer/chains.hpp"
#include "worldfork/core/error.hpp"

namespace worldfork::hamiltonian {
namespace {

constexpr double kTurn = 4e6;            // modelled nanoseconds
constexpr double kCostUncertainty = 20;  // a callback may take far longer than its stated cost
constexpr std::size_t kFirstReservation = 1 << 24;  // bytes for one chain

class Driver {
 public:
  Driver(std::deque<Record>& records, const Plan& plan, std::size_t goal)
      : records_(records), plan_(plan), goal_(goal) {
    for (Record& record : records) waiting_.push_back({&record});
  }

  // Takes turns with up to `width` chains at a time until none is waiting.
  void work(Density& density, std::size_t width, Monitor& monitor) {
    const std::size_t room = width * density.dimension() + kPadding;
    Batch batch{Rows(2, room), Rows(1, width), {}};
    while (exchange(batch.chains, width)) take_turn(density, batch, monitor);
  }

  void stop() { stopped_ = true; }

  Progress progress() const {
    Progress progress{0, records_.size() * (plan_.warmup + plan_.draws - plan_.earlier)};
    for (const Record& record : records_)
      progress.done += record.done.load(std::memory_order_relaxed);
    return progress;
  }

 private:
  struct Slot {
    Record* record;
    bool begun = false;
  };
  struct Batch {
    Rows vectors;  // the positions, then the gradients
    Rows log_densities;
    std::vector<Slot> chains;
  };

  bool finished(const Record& record) const { return record.chain.transitions() == goal_; }

  // Gives back unfinished chains, and takes those that are furthest behind.
  bool exchange(std::vector<Slot>& chains, std::size_t width) {
    const std::scoped_lock lock(mutex_);
    for (const Slot& slot : chains) {
      if (!finished(*slot.record)) waiting_.push_back(slot);
    }
    const auto taken =
        waiting_.begin() + static_cast<std::ptrdiff_t>(std::min(width, waiting_.size()));
    std::ranges::partial_sort(waiting_, taken, {},
                              [](const Slot& slot) { return slot.record->chain.transitions(); });
    chains.assign(waiting_.begin(), taken);
    waiting_.erase(waiting_.begin(), taken);
    return !chains.empty() && !stopped_;
  }

  // Requests are written in increasing order, since each may overrun into the next.
  void take_turn(Density& density, Batch& batch, Monitor& monitor) {
    const std::size_t d = density.dimension();
    const std::size_t count = batch.chains.size();
    double* positions = batch.vectors[0];
    double* gradients = batch.vectors[1];
    double* log_densities = batch.log_densities[0];
    const auto arrive = trajectory_kernels().arrive;
    std::vector<Trajectory*> trajectories(count);
    for (std::size_t k = 0; k < count; ++k) {
      Chain& chain = batch.chains[k].record->chain;
      trajectories[k] = chain.trajectory();
      if (!std::exchange(batch.chains[k].begun, true)) chain.begin(positions + k * d);
      std::ranges::copy(chain.request(), positions + k * d);
    }

    const double cost = static_cast<double>(count) *
                        (density.cost() + batch.chains[0].record->chain.metric().step_cost());
    const auto work = static_cast<std::size_t>(cost * kCostUncertainty);
    auto steps_left = static_cast<std::size_t>(kTurn / cost) + 1;
    while (steps_left-- > 0 && !stopped_.load(std::memory_order_relaxed)) {
      density.gradient({positions, count * d}, {log_densities, count}, {gradients, count * d});
      arrive(trajectories.data(), count, log_densities, gradients);
      for (std::size_t k = 0; k < count; ++k) {
        Record& record = *batch.chains[k].record;
        if (!record.chain.advance(positions + k * d)) continue;
        keep(record, log_densities[k], {gradients + k * d, d});
        if (finished(record)) {
          steps_left = 0;
        } else {
          record.chain.begin(positions + k * d);
        }
      }
      monitor.poll(work);
    }
  }

  // Given the last answer of the transition that has just ended.
  void keep(Record& record, double log_density, std::span<const double> gradient) const {
    record.done.store(record.chain.transitions() - plan_.earlier, std::memory_order_relaxed);
    if (record.chain.transitions() <= plan_.warmup) return;
    if (record.transitions.size() == record.transitions.capacity()) make_room(record);
    const std::span<const double> position = record.chain.position();
    record.positions.insert(record.positions.end(), position.begin(), position.end());
    record.transitions.push_back(record.chain.last_transition());

    const auto finite = [](double x) { return std::isfinite(x); };
    if (!record.transitions.back().diverged) return;
    if (finite(log_density) && std::ranges::all_of(gradient, finite)) return;
    const std::span<const double> point = record.chain.request();
    if (record.faults++ == 0) record.fault.assign(point.begin(), point.end());
  }

  void make_room(Record& record) const {
    const std::size_t d = record.chain.position().size();
    const std::size_t bytes = d * sizeof(double) + sizeof(Transition);
    const std::size_t held = record.transitions.size();
    const std::size_t most = plan_.memory / records_.size() / bytes;
    if (held >= most) {
      fail(Cause::Limit, "only ", most, " draws a chain fit in the limit of ", plan_.memory,
           " bytes: ask for fewer draws or chains, or raise the memory limit");
    }
    const std::size_t wanted = std::max(2 * held, kFirstReservation / bytes + 1);
    record.transitions.reserve(std::min({wanted, plan_.draws, most}));
    record.positions.reserve(record.transitions.capacity() * d);
  }

  std::deque<Record>& records_;
  const Plan& plan_;
  std::size_t goal_;
  std::mutex mutex_;
  std::vector<Slot> waiting_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace

void run_chains(Density& density, std::deque<Record>& records, const Plan& plan, std::size_t goal) {
  const std::size_t share = (records.size() + plan.threads - 1) / plan.threads;
  const std::size_t width = std::min(share, density.preferred_batch());
  const std::size_t threads = std::min(plan.threads, (records.size() + width - 1) / width);
  Driver driver(records, plan, goal);
  const auto report = [&] {
    if (plan.on_progress) plan.on_progress(driver.progress());
  };

  std::vector<std::unique_ptr<Density>> clones;
  while (clones.size() + 1 < threads) clones.push_back(density.clone());
  const auto work = [&](std::size_t thread) {
    Monitor monitor(thread == 0 ? OnProgress([&](const Progress&) { report(); }) : nullptr);
    driver.work(thread == 0 ? density : *clones[thread - 1], width, monitor);
  };
  run_on_threads(threads, work, [&] { driver.stop(); }, report);
}

}  // namespace worldfork::hamiltonian

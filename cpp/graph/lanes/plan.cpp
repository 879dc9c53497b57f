#include "graph/lanes/plan.hpp"

#include <string_view>
#include "graph/moves/net.hpp"
#include "trace/gaps.hpp"

namespace worldfork::lanes {
namespace {

constexpr std::size_t kMostKept = 8;  // routines of a stage, and plans of a graph
constexpr std::size_t kLeastSharedTable = 16;
constexpr std::size_t kNanosecondsToLowerASite = 5000;

template <class T>
const T& keep(std::vector<T>& kept, T item) {
  if (kept.size() == kMostKept) kept.erase(kept.begin());
  return kept.emplace_back(std::move(item));
}

}  // namespace

Plan::Plan(std::shared_ptr<const Graph> graph, Needs needs)
    : graph_(std::move(graph)),
      needs_(std::move(needs)),
      schedule_(*graph_, needs_.watched, needs_.barriers, needs_.paths, needs_.returns),
      substitution_(graph_->tape),
      routines_(schedule_.stages()) {}

std::shared_ptr<const Code> Plan::intern(Code code) {
  std::weak_ptr<const Code>& known = codes_[code.hash()];
  std::shared_ptr<const Code> shared = known.lock();
  if (!shared || *shared != code) known = shared = std::make_shared<const Code>(std::move(code));
  return shared;
}

/// The steps of a loop mostly derive equal tables, which are then stored once.
void Plan::intern(Array& table) {
  if (table.size() < kLeastSharedTable) return;
  const auto bytes = [](const Array& x) {
    return std::string_view(reinterpret_cast<const char*>(x.data()), x.size() * sizeof(double));
  };
  const Array& known =
      tables_.try_emplace(std::hash<std::string_view>()(bytes(table)), table).first->second;
  if (bytes(known) == bytes(table)) table = known;
}

/// A long series has more routines than the nearer caches hold, and each is three pointers away.
/// The next stages' are mostly at the same place in their lists.
void Plan::prefetch_after(std::size_t stage, std::size_t place) const {
  if (stage + 3 >= routines_.size()) return;
  const auto ahead = [&](std::size_t stages) {
    const auto& kept = routines_[stage + stages];
    return place < kept.size() ? kept[place].get() : nullptr;
  };
  __builtin_prefetch(routines_[stage + 3].data());
  if (const Routine* later = ahead(2)) {
    __builtin_prefetch(later);
    __builtin_prefetch(&later->code);
    __builtin_prefetch(&later->writes);
  }
  if (const Routine* next = ahead(1)) {
    __builtin_prefetch(next->situation.reads.data());
    for (const Known& read : next->situation.reads) __builtin_prefetch(&read.shared);
    __builtin_prefetch(next->situation.directives.data());
    __builtin_prefetch(next->pool.numbers.data());
    __builtin_prefetch(next->writes.data());
  }
}

std::shared_ptr<const Routine> Plan::routine(std::size_t stage, const Situation& situation,
                                             Monitor* monitor) {
  std::unique_lock lock(mutex_);
  const auto& kept = routines_[stage];
  for (std::size_t place = kept.size(); place-- > 0;) {
    if (kept[place]->situation != situation) continue;
    prefetch_after(stage, place);
    return kept[place];
  }
  const Stage sites = schedule_.stage(stage);
  Lowered lowered = lower(*graph_, sites, needs_, situation, substitution_);
  for (Array& table : lowered.assembled.pool.tables) intern(table);
  std::shared_ptr<const Routine> routine =
      keep(routines_[stage], std::make_shared<const Routine>(Routine{
                                 situation, intern(std::move(lowered.assembled.code)),
                                 std::move(lowered.assembled.pool), std::move(lowered.writes)}));
  lock.unlock();
  if (monitor != nullptr) monitor->poll(sites.sites.size() * kNanosecondsToLowerASite);
  return routine;
}

Lowered Plan::probe(std::size_t stage, const Situation& situation) {
  const std::scoped_lock lock(mutex_);
  return lower(*graph_, schedule_.stage(stage), needs_, situation, substitution_, true);
}

Plans::Plans(std::shared_ptr<const Graph> graph)
    : graph_(std::move(graph)), nets_(std::make_shared<moves::Nets>(graph_)) {
  for (const Site& site : graph_->sites) {
    stats_.barriers += site.barrier ? 1 : 0;
    stats_.missing += incomplete_events(site);
  }
}

std::shared_ptr<Plan> Plans::plan(const Needs& needs) {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<Plan>& plan : plans_) {
    if (plan->needs() == needs) return plan;
  }
  return keep(plans_, std::make_shared<Plan>(graph_, needs));
}

}  // namespace worldfork::lanes

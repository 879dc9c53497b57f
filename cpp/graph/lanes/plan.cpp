#include "graph/lanes/plan.hpp"

#include "graph/moves/net.hpp"
#include "trace/gaps.hpp"

namespace worldfork::lanes {
namespace {

constexpr std::ptrdiff_t kMostKept = 8;  // routines of a stage, and plans of a graph
constexpr std::size_t kNanosecondsToLowerASite = 5000;

/// Makes room by dropping the oldest after the first `lasting`.
template <class T>
const T& keep(std::vector<T>& kept, T item, std::ptrdiff_t lasting = 0) {
  if (std::ssize(kept) == kMostKept + lasting) kept.erase(kept.begin() + lasting);
  return kept.emplace_back(std::move(item));
}

}  // namespace

Plan::Plan(std::shared_ptr<const Graph> graph, Needs needs)
    : graph_(std::move(graph)),
      needs_(std::move(needs)),
      schedule_(*graph_, needs_.watched, needs_.barriers, needs_.paths, needs_.returns),
      substitution_(graph_->tape),
      routines_(schedule_.stages()),
      lasting_(schedule_.stages()) {}

std::shared_ptr<const Code> Plan::intern(Code code) {
  std::weak_ptr<const Code>& known = codes_[code.hash()];
  std::shared_ptr<const Code> shared = known.lock();
  if (!shared || *shared != code) known = shared = std::make_shared<const Code>(std::move(code));
  return shared;
}

/// A long series has more routines than the nearer caches hold, and each is two pointers away.
/// The next stages' are mostly at the same place in their lists.
void Plan::prefetch_after(std::size_t stage, std::size_t place) const {
  if (stage + 2 >= lasting_.size()) return;
  const auto ahead = [&](std::size_t stages) {
    return lasting_[stage + stages][place].load(std::memory_order_acquire);
  };
  if (const StageCode* later = ahead(2)) {
    __builtin_prefetch(&later->situation);
    __builtin_prefetch(&later->code);
    __builtin_prefetch(&later->writes);
  }
  if (const StageCode* next = ahead(1)) {
    // Never a null pointer, which costs a walk of the page table.
    for (const Known& read : next->situation.reads) __builtin_prefetch(&read.shared);
    const auto fetch = [](const auto& items) {
      if (!items.empty()) __builtin_prefetch(items.data());
    };
    fetch(next->situation.reads);
    fetch(next->situation.directives);
    fetch(next->pool.numbers);
    fetch(next->writes);
  }
}

const StageCode& Plan::routine(std::size_t stage, const Situation& situation, Monitor* monitor,
                               std::shared_ptr<const StageCode>& owner) {
  for (std::size_t place = kLasting; place-- > 0;) {
    const StageCode* known = lasting_[stage][place].load(std::memory_order_acquire);
    if (known == nullptr || known->situation != situation) continue;
    prefetch_after(stage, place);
    return *known;
  }
  std::unique_lock lock(mutex_);
  auto& kept = routines_[stage];
  for (const std::shared_ptr<const StageCode>& known : kept) {
    if (known->situation == situation) return *(owner = known);
  }
  const Stage sites = schedule_.stage(stage);
  Lowered lowered = lower(*graph_, sites, needs_, situation, substitution_, tables_);
  for (Array& table : lowered.assembled.pool.tables) tables_.intern(table);
  const auto made = std::make_shared<StageCode>();
  made->situation = situation;
  made->code = intern(std::move(lowered.assembled.code));
  made->pool = std::move(lowered.assembled.pool);
  made->writes = std::move(lowered.writes);
  owner = made;
  keep(kept, owner, kLasting);
  if (kept.size() <= kLasting) lasting_[stage][kept.size() - 1] = owner.get();
  lock.unlock();
  if (monitor != nullptr) monitor->poll(sites.sites.size() * kNanosecondsToLowerASite);
  return *owner;
}

Lowered Plan::probe(std::size_t stage, const Situation& situation) {
  const std::scoped_lock lock(mutex_);
  return lower(*graph_, schedule_.stage(stage), needs_, situation, substitution_, tables_, true);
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

// A graph's compiled stages. They are compiled when first reached, and kept. Threads may share
// them.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "graph/lanes/lowering.hpp"

namespace worldfork::moves {
class Nets;
}

namespace worldfork::lanes {

/// One stage in one situation.
struct StageCode : std::enable_shared_from_this<StageCode> {
  Situation situation;
  std::shared_ptr<const Code> code;
  Pool pool;
  std::vector<Known> writes;
};

/// The stages of a graph for one set of needs.
class Plan {
 public:
  Plan(std::shared_ptr<const Graph> graph, Needs needs);

  const Graph& graph() const { return *graph_; }
  const Needs& needs() const { return needs_; }
  const Schedule& schedule() const { return schedule_; }

  /// It lasts as long as both the plan and `owner`.
  const StageCode& routine(std::size_t stage, const Situation& situation, Monitor* monitor,
                           std::shared_ptr<const StageCode>& owner);
  /// The stage with every site's values as outputs, to explain a failure.
  Lowered probe(std::size_t stage, const Situation& situation);

 private:
  static constexpr std::size_t kLasting = 4;

  std::shared_ptr<const Code> intern(Code code);
  void prefetch_after(std::size_t stage, std::size_t place) const;

  std::shared_ptr<const Graph> graph_;
  Needs needs_;
  Schedule schedule_;
  std::mutex mutex_;
  Substitution substitution_;
  std::vector<std::vector<std::shared_ptr<const StageCode>>> routines_;  // by stage, oldest first
  std::unordered_map<std::size_t, std::weak_ptr<const Code>> codes_;     // by hash
  Tables tables_;
  /// The first routines of each stage are never dropped, and are found here without the lock.
  std::vector<std::array<std::atomic<const StageCode*>, kLasting>> lasting_;
};

/// The plans that were last used on one graph.
class Plans {
 public:
  explicit Plans(std::shared_ptr<const Graph> graph);

  const std::shared_ptr<const Graph>& graph() const { return graph_; }
  /// What is known without running the graph.
  const PopulationStats& stats() const { return stats_; }
  std::shared_ptr<Plan> plan(const Needs& needs);
  moves::Nets& nets() const { return *nets_; }

 private:
  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<moves::Nets> nets_;
  PopulationStats stats_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Plan>> plans_;
};

}  // namespace worldfork::lanes

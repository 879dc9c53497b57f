// Cuts a graph into stages, and finds the values that pass from one to another.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worldfork/graph/graph.hpp"

namespace worldfork::lanes {

/// Where a value waits between stages. A slot is used again once its value is no longer needed.
using Slot = std::uint32_t;

struct Transfer {
  NodeId node;
  Slot slot;
  /// Of a read that takes a few elements of a large array: `node` is then a gather from that array.
  bool partial = false;
  bool last = false;  ///< Of a read: whether no later stage needs the slot.
};

/// The sites up to a barrier, or a part of them if they are many.
struct Stage {
  std::size_t first_site;
  std::span<const Site> sites;
  bool barrier;  ///< Whether the lanes stop after it.
  std::span<const Transfer> reads, writes;
  std::span<const Slot> releases;  ///< Not needed afterwards.
};

/// Each operation is in the stage in which the model ran it, so lanes carry no more than the
/// model's own variables did. Operations that nothing needs are in none.
class Schedule {
 public:
  /// `watched` has an entry for each site. Without `barriers`, stages run through them. With
  /// `paths`, every sample keeps its slot for ever. Without `returns`, no returned value is
  /// computed.
  Schedule(const Graph& graph, const std::vector<bool>& watched, bool barriers, bool paths = false,
           bool returns = true);

  std::size_t stages() const { return starts_.size() - 1; }
  Stage stage(std::size_t index) const;
  std::size_t slots() const { return slots_; }
  /// For each returned value, its slot after the last stage, unless it is constant.
  const std::vector<std::optional<Slot>>& returns() const { return returns_; }

 private:
  struct Start {
    std::size_t site = 0, read = 0, write = 0, release = 0;
    bool after_barrier = false;
  };
  void cut(bool barriers);

  std::span<const Site> sites_;
  std::vector<Start> starts_;
  std::vector<Transfer> reads_, writes_;
  std::vector<Slot> releases_;
  std::size_t slots_ = 0;
  std::vector<std::optional<Slot>> returns_;
};

}  // namespace worldfork::lanes

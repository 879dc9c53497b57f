#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "worldfork/expr/tape.hpp"

namespace worldfork::joint {

/// The statements of the loops that recorded a tape, and their cycles of dependence, as in Allen
/// and Kennedy (1987). A statement is guessed from the operations just below a node. A wrong guess
/// costs speed only: no path ever leaves a component and returns to it.
struct Loops {
  struct Component {
    std::vector<NodeId> nodes;  ///< In the order of the tape.
    /// Whether it is a long and narrow chain, in which each step needs the last.
    bool recurrent = false;
  };

  Loops(const Tape& tape, std::span<const NodeId> roots);

  /// For each node; the same for nodes of one statement.
  std::vector<std::uint64_t> statements;
  /// Of the nodes that the roots need, operands first.
  std::vector<Component> components;
  std::vector<std::uint32_t> component_of;
};

}  // namespace worldfork::joint

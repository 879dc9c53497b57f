#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "worldfork/expr/tape.hpp"

namespace worldfork {

/// One element of one node.
struct Element {
  NodeId node;
  std::uint32_t position;

  bool operator==(const Element&) const = default;
};

/// Sees through the nodes that only rearrange: concatenations, and gathers at known positions.
/// It covers the nodes that the tape had when this was made.
class Views {
 public:
  explicit Views(const Tape& tape);

  bool is_view(NodeId id) const { return is_view_[id]; }
  /// The element that this one is a copy of, in a node that is no view.
  Element source(Element element) const;
  /// That of each element of a node.
  std::vector<Element> sources(NodeId id) const;

 private:
  const Tape& tape_;
  std::vector<bool> is_view_;
  /// Where each operand ends, for concatenations of more than single elements.
  std::unordered_map<NodeId, std::vector<std::uint32_t>> ends_;
};

}  // namespace worldfork

// Which elements of a tape each element is computed from.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/views.hpp"

namespace worldfork {

/// Every element that it hands out belongs to a node that is no view. A gather that is no view is
/// called a lookup: it reads a table at an index known only at run time.
class Wiring {
 public:
  /// Positions `first` up to `last`.
  struct Window {
    std::uint32_t first = 0;
    std::uint32_t last = 0;
    bool operator==(const Window&) const = default;
  };

  explicit Wiring(std::shared_ptr<Tape> tape);

  const std::shared_ptr<Tape>& tape() const { return tape_; }
  const Node& node(NodeId id) const { return (*tape_)[id]; }
  const Views& views() const { return views_; }
  bool is_constant(Element element) const { return node(element.node).op == Op::Constant; }
  double constant(Element element) const { return tape_->constant(element.node)[element.position]; }

  /// A numbering of the elements of all nodes but views and constants.
  std::size_t slots() const { return starts_.back(); }
  std::size_t slot(Element element) const { return starts_[element.node] + element.position; }
  /// Calls `visit` on each of those, operands first.
  void for_each_element(const auto& visit) const {
    for (NodeId id = 0; id + 1 < starts_.size(); ++id) {
      for (std::uint32_t i = 0; i < starts_[id + 1] - starts_[id]; ++i) visit(Element{id, i});
    }
  }

  /// Element `position` of operand `k` of a node, or its only one.
  Element operand(NodeId id, std::size_t k, std::size_t position) const {
    const NodeId used = tape_->operands(id)[k];
    return views_.source({used, node(used).size == 1 ? 0 : static_cast<std::uint32_t>(position)});
  }
  /// Of an operation on whole arrays: how many independent problems its result and each of its
  /// operands are cut into.
  std::size_t problems(NodeId id) const;
  /// The part of its table that a lookup can read.
  Window window(Element lookup) const;

  /// Calls `visit` on what an element reads. For a lookup that is its index alone, and for a matrix
  /// product each pair of factors. The first element of a problem reads all its operands, and the
  /// others read the first.
  void for_each_source(Element element, const auto& visit) const {
    const auto [id, position] = element;
    const Node& at = node(id);
    if (is_elementwise(at.op)) {
      for (std::size_t k = 0; k < at.operand_count; ++k) visit(operand(id, k, position));
    } else if (at.op == Op::Gather) {
      visit(operand(id, 1, position));
    } else if (at.op == Op::MatMul) {
      const std::size_t m = at.dims[0], inner = at.dims[1], n = at.dims[2];
      const std::size_t row = position / n;
      const std::size_t column = row / m * inner * n + position % n;
      for (std::size_t k = 0; k < inner; ++k) {
        visit(operand(id, 0, row * inner + k));
        visit(operand(id, 1, column + k * n));
      }
    } else if (at.operand_count > 0) {
      const std::size_t count = problems(id);
      const auto width = static_cast<std::uint32_t>(at.size / count);
      if (position % width != 0) {
        visit(Element{id, position - position % width});
        return;
      }
      for (std::size_t k = 0; k < at.operand_count; ++k) {
        const std::size_t length = node(tape_->operands(id)[k]).size / count;
        for (std::size_t i = 0; i < length; ++i)
          visit(operand(id, k, position / width * length + i));
      }
    }
  }
  /// Calls `visit` on each entry of the table in a lookup's window.
  void for_each_entry(Element lookup, const auto& visit) const {
    const auto [first, last] = window(lookup);
    for (std::uint32_t i = first; i < last; ++i) visit(operand(lookup.node, 0, i));
  }

 private:
  std::shared_ptr<Tape> tape_;
  Views views_;
  std::vector<std::size_t> starts_;
  std::unordered_map<NodeId, std::vector<Window>> windows_;  // unless each is the whole table
};

/// Remembers a summary of the last window, which the next lookup usually shares.
template <class Summary>
class WindowMemo {
 public:
  Summary operator()(const Wiring& wiring, Element lookup, const auto& summarise) {
    const std::pair key(wiring.tape()->operands(lookup.node)[0], wiring.window(lookup));
    if (key != key_) summary_ = summarise();
    key_ = key;
    return summary_;
  }

 private:
  std::pair<NodeId, Wiring::Window> key_{~NodeId{0}, {}};
  Summary summary_{};
};

}  // namespace worldfork

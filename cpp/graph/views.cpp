#include "graph/views.hpp"

#include <algorithm>

#include "graph/flat.hpp"

namespace worldfork {

Views::Views(const Tape& tape) : tape_(tape), is_view_(tape.size()) {
  for (NodeId id = 0; id < tape.size(); ++id) {
    const auto operands = tape.operands(id);
    if (tape[id].op == Op::Gather && tape[operands[1]].op == Op::Constant) {
      is_view_[id] = flat::are_positions(tape.constant(operands[1]), tape[operands[0]].size);
    } else if (tape[id].op == Op::Concat) {
      is_view_[id] = true;
      if (std::ranges::all_of(operands, [&](NodeId piece) { return tape[piece].size == 1; }))
        continue;
      std::uint32_t end = 0;
      auto& ends = ends_[id];
      for (const NodeId piece : operands) ends.push_back(end += tape[piece].size);
    }
  }
}

Element Views::source(Element element) const {
  while (is_view_[element.node]) {
    const auto operands = tape_.operands(element.node);
    if (tape_[element.node].op == Op::Gather) {
      const double position = tape_.constant(operands[1])[element.position];
      element = {operands[0], static_cast<std::uint32_t>(position)};
    } else if (const auto found = ends_.find(element.node); found == ends_.end()) {
      element = {operands[element.position], 0};
    } else {
      const auto& ends = found->second;
      const std::size_t piece = std::ranges::upper_bound(ends, element.position) - ends.begin();
      element = {operands[piece], element.position - (piece == 0 ? 0 : ends[piece - 1])};
    }
  }
  return element;
}

std::vector<Element> Views::sources(NodeId id) const {
  std::vector<Element> elements(tape_[id].size);
  for (std::uint32_t i = 0; i < elements.size(); ++i) elements[i] = source({id, i});
  return elements;
}

}  // namespace worldfork

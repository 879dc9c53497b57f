#include "graph/wiring.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/range.hpp"

namespace worldfork {
namespace {

/// Interval arithmetic on single elements, a few operations deep.
class Intervals {
 public:
  explicit Intervals(const Wiring& wiring) : wiring_(wiring) {}

  Range of(Element element, int depth = kDepth) {
    const Node& node = wiring_.node(element.node);
    if (node.op == Op::Constant) return Range::of(std::array{wiring_.constant(element)});
    if (node.op == Op::Input) return Range::real();
    if (depth == 0 || !is_elementwise(node.op)) return {};
    Known& known = recent_[wiring_.slot(element) % recent_.size()];
    if (known.element == element) return known.range;

    std::array<Range, 3> operands;
    for (std::size_t k = 0; k < node.operand_count; ++k) {
      operands[k] = of(wiring_.operand(element.node, k, element.position), depth - 1);
    }
    const Range& test = operands[0];
    const bool settled = node.op == Op::Where && !test.nan && test.low == test.high;
    known = {element, settled
                          ? operands[test.low != 0 ? 1 : 2]
                          : range_of(node.op, node.dims, {operands.data(), node.operand_count}, 1)};
    return known.range;
  }

 private:
  static constexpr int kDepth = 10;
  struct Known {
    Element element{~NodeId{0}, 0};
    Range range;
  };

  const Wiring& wiring_;
  std::array<Known, 61> recent_;
};

}  // namespace

Wiring::Wiring(std::shared_ptr<Tape> tape) : tape_(std::move(tape)), views_(*tape_), starts_{0} {
  for (NodeId id = 0; id < tape_->size(); ++id) {
    const bool computed = !views_.is_view(id) && node(id).op != Op::Constant;
    starts_.push_back(starts_.back() + (computed ? node(id).size : 0));
  }
  Intervals intervals(*this);
  for (NodeId id = 0; id < tape_->size(); ++id) {
    if (node(id).op != Op::Gather || views_.is_view(id)) continue;
    const Node& table = node(tape_->operands(id)[0]);
    if (table.op == Op::Constant) continue;
    const double size = table.size;
    std::vector<Window> windows;
    for (std::uint32_t i = 0; i < node(id).size; ++i) {
      const Range index = intervals.of(operand(id, 1, i));
      const double first = std::clamp(std::ceil(index.low), 0.0, size);
      const double last = std::clamp(std::floor(index.high) + 1, first, size);
      // Wide windows that differ would each be scanned, for little gain.
      if (2 * (last - first) > size) break;
      windows.push_back({static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(last)});
    }
    if (windows.size() == node(id).size) windows_[id] = std::move(windows);
  }
}

std::size_t Wiring::problems(NodeId id) const {
  const auto [op, size, dims, first_operand, operand_count] = node(id);
  switch (op) {
    case Op::Sum:
    case Op::Product:
    case Op::Max:
      return size;
    case Op::Cumsum:
      return size / dims[0];
    case Op::MatMul:
      return size / (dims[0] * dims[2]);
    case Op::Cholesky:
      return size / (dims[0] * dims[0]);
    case Op::SolveLower:
      return size / (dims[0] * dims[1]);
    default:
      return 1;
  }
}

Wiring::Window Wiring::window(Element lookup) const {
  const auto found = windows_.find(lookup.node);
  if (found != windows_.end()) return found->second[lookup.position];
  return {0, node(tape_->operands(lookup.node)[0]).size};
}

}  // namespace worldfork

#pragma once

#include <initializer_list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/range.hpp"
#include "worldfork/expr/tape.hpp"

namespace worldfork {

/// Builds a tape on which each node is simplified as it is added, and equal nodes are one. A result
/// whose elements are all the same may come back as a node of size one: `widen` restores its size.
class Rewriter {
 public:
  explicit Rewriter(std::size_t expected_nodes);

  const Tape& tape() const { return tape_; }
  const Range& range(NodeId id) const { return ranges_[id]; }

  NodeId input(std::size_t size, const Range& range);
  NodeId constant(double value);
  NodeId constant(const Array& value);
  NodeId elementwise(Op op, std::span<const NodeId> operands);
  /// An operation that is not elementwise, on operands of their full sizes.
  NodeId structured(Op op, std::size_t size, std::span<const NodeId> operands, const Dims& dims);
  NodeId call(const Tape& source, NodeId id, std::span<const NodeId> operands);
  NodeId widen(NodeId id, std::size_t size);

 private:
  /// `scale` times `base` plus `shift`.
  struct Affine {
    NodeId base;
    double scale = 1;
    double shift = 0;
  };
  using Rewritten = std::optional<NodeId>;

  NodeId make(Op op, std::initializer_list<NodeId> operands) {
    return elementwise(op, {operands.begin(), operands.size()});
  }
  NodeId plain(Op op, std::initializer_list<NodeId> operands);
  NodeId intern(Op op, std::size_t size, std::span<const NodeId> operands, const Dims& dims = {});
  Rewritten fold(Op op, std::size_t size, std::span<const NodeId> operands, const Dims& dims);
  Range infer(Op op, std::span<const NodeId> operands, const Dims& dims);
  NodeId noted(NodeId id, const Range& range);
  template <class Same>
  NodeId& slot(std::uint64_t hash, Same same);

  bool is(NodeId id, Op op) const { return tape_[id].op == op; }
  NodeId operand(NodeId id, int position = 0) const { return tape_.operands(id)[position]; }
  /// The value of a constant of size one.
  std::optional<double> number(NodeId id) const {
    if (!is(id, Op::Constant) || tape_[id].size != 1) return {};
    return ranges_[id].nan ? kNaN : tape_.constant(id)[0];
  }

  // The rules, in algebra.cpp.
  Rewritten unary_rule(Op op, NodeId x);
  Rewritten arithmetic_rule(Op op, NodeId a, NodeId b);
  Rewritten logic_rule(Op op, NodeId a, NodeId b);
  Rewritten power_rule(NodeId base, NodeId exponent);
  Rewritten where_rule(NodeId condition, NodeId a, NodeId b);
  Rewritten gather_rule(NodeId x, NodeId index);
  Rewritten affine_rule(NodeId x, double scale, double shift);
  Affine as_affine(NodeId id) const;

  struct Entry {
    NodeId node;
    std::uint32_t hash;
  };
  static constexpr NodeId kEmpty = ~NodeId{0};

  Tape tape_;
  std::vector<Range> ranges_;
  std::vector<Entry> table_;  // open addressing
  std::size_t entries_ = 0;
  std::unordered_map<NodeId, std::vector<std::size_t>> piece_starts_;  // of concatenations
  std::vector<Range> operand_ranges_;
  std::vector<std::span<const double>> operand_values_;
};

}  // namespace worldfork

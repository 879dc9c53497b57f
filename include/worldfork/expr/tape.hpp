#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "worldfork/core/limits.hpp"
#include "worldfork/expr/array.hpp"
#include "worldfork/expr/op.hpp"

namespace worldfork {

using NodeId = std::uint32_t;

/// One recorded operation.
struct Node {
  Op op;
  std::uint32_t size;  ///< Elements in the result.
  Dims dims;
  std::uint32_t first_operand;
  std::uint32_t operand_count;
};

/// Operations in the order they were made, so operands come before their users. It only grows, and
/// it rewrites nothing: passes build a new tape.
class Tape {
 public:
  explicit Tape(std::size_t node_limit = Limits{}.graph_nodes) : node_limit_(node_limit) {}

  NodeId add(Op op, std::size_t size, std::span<const NodeId> operands, const Dims& dims = {});
  /// Arrays with equal elements share a node.
  NodeId add_constant(const Array& value);
  /// `value`, sharing the elements of an equal constant, so that a table is stored once.
  Array intern(const Array& value);
  NodeId add_input(std::size_t size);
  NodeId add_noise(Op op, std::size_t size, std::span<const NodeId> operands);
  NodeId add_call(std::shared_ptr<const Function> function, std::size_t size,
                  std::span<const NodeId> operands);
  /// Node `id` of `source` on other operands. Inputs and noise get new numbers.
  NodeId add_copy(const Tape& source, NodeId id, std::span<const NodeId> operands);

  std::size_t size() const { return nodes_.size(); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  /// This span, and that of `constant`, last until the next node is added.
  std::span<const NodeId> operands(NodeId id) const {
    return {operands_.data() + nodes_[id].first_operand, nodes_[id].operand_count};
  }
  std::span<const double> constant(NodeId id) const;
  Array constant_array(NodeId id) const;
  const std::shared_ptr<const Function>& function(NodeId id) const {
    return functions_[nodes_[id].dims[0]];
  }
  /// The input nodes, by number.
  std::span<const NodeId> inputs() const { return inputs_; }

  /// Notes that the model needed a concrete value, and throws. The note stays if that is caught.
  [[noreturn]] void refuse(const std::string& reason);
  /// The first reason given to `refuse`, or nothing.
  const std::string& refusal() const { return refusal_; }
  /// After this, adding a node is an error.
  void close() { closed_ = true; }
  bool closed() const { return closed_; }

 private:
  std::vector<Node> nodes_;
  std::vector<NodeId> operands_;
  std::vector<NodeId> inputs_;
  std::vector<double> scalars_;
  std::vector<Array> arrays_;
  std::unordered_map<const double*, NodeId> array_nodes_;
  std::unordered_map<std::string_view, NodeId> array_bytes_;
  std::vector<std::shared_ptr<const Function>> functions_;
  std::int32_t noise_streams_ = 0;
  std::size_t node_limit_;
  std::string refusal_;
  bool closed_ = false;
};

/// Whether every function that it calls is `Function::concurrent`.
bool is_concurrent(const Tape& tape);

}  // namespace worldfork

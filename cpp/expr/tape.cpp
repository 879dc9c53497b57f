#include "worldfork/expr/tape.hpp"

#include "worldfork/core/error.hpp"

namespace worldfork {

NodeId Tape::add(Op op, std::size_t size, std::span<const NodeId> operands, const Dims& dims) {
  if (closed_) {
    fail(Cause::State,
         "a symbolic value was used after its recording ended: the model must return its results, "
         "not store them outside itself");
  }
  if (nodes_.size() >= node_limit_) {
    fail(Cause::Limit, "the recorded model has more than ", node_limit_,
         " operations: write it with arrays, or raise the limit graph_nodes");
  }
  nodes_.push_back({op, static_cast<std::uint32_t>(size), dims,
                    static_cast<std::uint32_t>(operands_.size()),
                    static_cast<std::uint32_t>(operands.size())});
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  return static_cast<NodeId>(nodes_.size() - 1);
}

NodeId Tape::add_constant(const Array& value) {
  if (value.size() == 1) {
    const NodeId id = add(Op::Constant, 1, {}, {static_cast<std::int32_t>(scalars_.size())});
    scalars_.push_back(value[0]);
    return id;
  }
  const double* identity = value.size() == 0 ? nullptr : value.data();
  if (const auto known = array_nodes_.find(identity); known != array_nodes_.end()) {
    return known->second;
  }
  const std::string_view bytes(reinterpret_cast<const char*>(identity),
                               value.size() * sizeof(double));
  if (const auto known = array_bytes_.find(bytes); known != array_bytes_.end()) {
    return known->second;
  }
  const NodeId id =
      add(Op::Constant, value.size(), {}, {static_cast<std::int32_t>(arrays_.size())});
  arrays_.push_back(value.reshaped({static_cast<std::int64_t>(value.size())}));
  array_nodes_.emplace(identity, id);
  array_bytes_.emplace(bytes, id);
  return id;
}

Array Tape::intern(const Array& value) {
  return constant_array(add_constant(value)).reshaped(value.shape()).as(value.dtype());
}

NodeId Tape::add_input(std::size_t size) {
  return inputs_.emplace_back(
      add(Op::Input, size, {}, {static_cast<std::int32_t>(inputs_.size())}));
}

NodeId Tape::add_noise(Op op, std::size_t size, std::span<const NodeId> operands) {
  return add(op, size, operands, {noise_streams_++});
}

NodeId Tape::add_call(std::shared_ptr<const Function> function, std::size_t size,
                      std::span<const NodeId> operands) {
  if (functions_.empty() || functions_.back() != function) {
    functions_.push_back(std::move(function));
  }
  return add(Op::Call, size, operands, {static_cast<std::int32_t>(functions_.size() - 1)});
}

NodeId Tape::add_copy(const Tape& source, NodeId id, std::span<const NodeId> operands) {
  const Node node = source[id];
  if (node.op == Op::Constant) return add_constant(source.constant_array(id));
  if (node.op == Op::Input) return add_input(node.size);
  if (node.op == Op::Call) return add_call(source.function(id), node.size, operands);
  if (is_noise(node.op)) return add_noise(node.op, node.size, operands);
  return add(node.op, node.size, operands, node.dims);
}

std::span<const double> Tape::constant(NodeId id) const {
  const Node& node = nodes_[id];
  return node.size == 1 ? std::span(&scalars_[node.dims[0]], 1) : arrays_[node.dims[0]].elements();
}

Array Tape::constant_array(NodeId id) const {
  const Node& node = nodes_[id];
  return node.size == 1 ? Array(scalars_[node.dims[0]]) : arrays_[node.dims[0]];
}

void Tape::refuse(const std::string& reason) {
  if (refusal_.empty() && !closed_) refusal_ = reason;
  throw Error(Cause::Recording, reason);
}

bool is_concurrent(const Tape& tape) {
  for (NodeId id = 0; id < tape.size(); ++id) {
    if (tape[id].op == Op::Call && !tape.function(id)->concurrent()) return false;
  }
  return true;
}

}  // namespace worldfork

#include "worldfork/expr/substitution.hpp"

#include <algorithm>
#include <array>

#include "worldfork/core/error.hpp"

namespace worldfork {

Substitution::Substitution(std::shared_ptr<const Tape> source, std::optional<Noise> noise)
    : source_(std::move(source)), noise_(std::move(noise)) {}

Expr Substitution::value(NodeId node) const {
  return is_number(node) ? Expr(numbers_[slots_[node] & ~kNumber]) : values_[slots_[node]];
}

void Substitution::set(NodeId node, double number) {
  slots_[node] = static_cast<std::uint32_t>(numbers_.size()) | kNumber;
  numbers_.push_back(number);
  known_.push_back(node);
}

void Substitution::set(NodeId node, const Expr& value) {
  if (value.is_concrete() && value.size() == 1) return set(node, value.item());
  slots_[node] = static_cast<std::uint32_t>(values_.size());
  values_.push_back(value);
  known_.push_back(node);
}

void Substitution::clear() {
  for (const NodeId node : known_) slots_[node] = kUnknown;
  known_.clear();
  numbers_.clear();
  values_.clear();
}

void Substitution::bind(NodeId node, const Expr& value) {
  if (value.size() != (*source_)[node].size) {
    fail(Cause::Data, "a value of shape ", value.shape(), " cannot stand for ",
         (*source_)[node].size, " elements");
  }
  slots_.resize(source_->size(), kUnknown);
  set(node, value);
}

Expr Substitution::operator()(const Expr& x) {
  if (x.is_concrete()) return x;
  if (x.tape() != source_) fail(Cause::State, "a symbolic value belongs to another recording");
  slots_.resize(source_->size(), kUnknown);
  pending_.assign(1, x.node());
  while (!pending_.empty()) {
    const NodeId node = pending_.back();
    const std::size_t depth = pending_.size();
    if (!is_known(node)) {
      for (const NodeId operand : source_->operands(node)) {
        if (!is_known(operand)) pending_.push_back(operand);
      }
      if (pending_.size() > depth) continue;
      compute(node);
    }
    pending_.pop_back();
  }
  return value(x.node()).reshaped(x.shape()).as(x.dtype());
}

void Substitution::compute(NodeId id) {
  const Node& node = (*source_)[id];
  if (node.op == Op::Constant && node.size == 1) return set(id, source_->constant(id)[0]);
  const auto operands = source_->operands(id);
  const auto number = [&](NodeId operand) { return is_number(operand); };
  if (!is_elementwise(node.op) || node.size != 1 || !std::ranges::all_of(operands, number)) {
    return set(id, rebuild(id));
  }
  std::array<std::span<const double>, 3> elements;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    elements.at(k) = {&numbers_[slots_[operands[k]] & ~kNumber], 1};
  }
  double result = 0;
  evaluate(node.op, node.dims, std::span(elements).first(operands.size()), {&result, 1});
  set(id, result);
}

Expr Substitution::rebuild(NodeId id) {
  const Node node = (*source_)[id];
  if (node.op == Op::Constant) return source_->constant_array(id);
  if (node.op == Op::Input) fail(Cause::State, "input ", node.dims[0], " has no value");
  const Shape shape{node.size};
  operands_.clear();
  unpacked_.clear();
  unpacked_.reserve(node.operand_count);
  for (const NodeId operand : source_->operands(id)) {
    operands_.push_back(is_number(operand) ? &unpacked_.emplace_back(value(operand))
                                           : &values_[slots_[operand]]);
  }
  if (node.op != Op::Call && !is_noise(node.op)) {
    return apply(node.op, operands_, shape, DType::Real, node.dims);
  }

  std::vector<Expr> flat;
  flat.reserve(operands_.size());
  for (const Expr* x : operands_)
    flat.push_back(x->reshaped({static_cast<std::int64_t>(x->size())}));
  if (node.op == Op::Call) return call(source_->function(id), flat, shape);
  if (!noise_) fail(Cause::State, "a random operation has no source of noise");
  return noise_->shaped(shape).make(node.op, flat);
}

}  // namespace worldfork

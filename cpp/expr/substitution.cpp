#include "worldfork/expr/substitution.hpp"

#include "worldfork/core/error.hpp"

namespace worldfork {

Substitution::Substitution(std::shared_ptr<const Tape> source, std::optional<Noise> noise)
    : source_(std::move(source)), noise_(std::move(noise)) {}

std::optional<Expr>& Substitution::slot(NodeId node) {
  if (node >= slots_.size()) slots_.resize(source_->size(), kUnknown);
  if (slots_[node] == kUnknown) {
    slots_[node] = static_cast<std::uint32_t>(values_.size());
    values_.emplace_back();
    known_.push_back(node);
  }
  return values_[slots_[node]];
}

void Substitution::clear() {
  for (const NodeId node : known_) slots_[node] = kUnknown;
  known_.clear();
  values_.clear();
}

void Substitution::bind(NodeId node, const Expr& value) {
  if (value.size() != (*source_)[node].size) {
    fail(Cause::Data, "a value of shape ", value.shape(), " cannot stand for ",
         (*source_)[node].size, " elements");
  }
  slot(node) = value;
}

Expr Substitution::operator()(const Expr& x) {
  if (x.is_concrete()) return x;
  if (x.tape() != source_) fail(Cause::State, "a symbolic value belongs to another recording");
  pending_.assign(1, x.node());
  while (!pending_.empty()) {
    const NodeId node = pending_.back();
    const std::size_t depth = pending_.size();
    if (!slot(node)) {
      for (const NodeId operand : source_->operands(node)) {
        if (!slot(operand)) pending_.push_back(operand);
      }
      if (pending_.size() > depth) continue;
      slot(node) = rebuild(node);
    }
    pending_.pop_back();
  }
  return slot(x.node())->reshaped(x.shape()).as(x.dtype());
}

Expr Substitution::rebuild(NodeId id) {
  const Node node = (*source_)[id];
  if (node.op == Op::Constant) return source_->constant_array(id);
  if (node.op == Op::Input) fail(Cause::State, "input ", node.dims[0], " has no value");
  const Shape shape{node.size};
  operands_.clear();
  for (const NodeId operand : source_->operands(id)) operands_.push_back(&*slot(operand));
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

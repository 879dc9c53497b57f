#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "worldfork/expr/expr.hpp"

namespace worldfork {

/// A symbolic value on `tape` that stands for an argument of a function about to be recorded. Until
/// the function is lifted off the tape, it equals `value`.
Expr placeholder(const std::shared_ptr<Tape>& tape, const Expr& value);

/// A function that was recorded in the middle of a tape, lifted onto a tape of its own. What does
/// not depend on its arguments stays outside, and is captured.
class Closure {
 public:
  /// The arguments are placeholders or inputs of `outer`.
  Closure(std::shared_ptr<Tape> outer, std::span<const Expr> arguments);

  /// `x`, which is concrete or on the outer tape, as a value of the function.
  Expr lift(const Expr& x);

  const std::shared_ptr<Tape>& tape() const { return tape_; }
  /// One for each argument, then one for each capture.
  const std::vector<Expr>& inputs() const { return inputs_; }
  /// Flat values on the outer tape. Lifting may add to them.
  const std::vector<Expr>& captures() const { return captures_; }

 private:
  NodeId inner(NodeId outer);

  std::shared_ptr<Tape> outer_;
  std::shared_ptr<Tape> tape_ = std::make_shared<Tape>();
  std::unordered_map<NodeId, NodeId> nodes_;
  std::vector<Expr> inputs_;
  std::vector<Expr> captures_;
};

}  // namespace worldfork

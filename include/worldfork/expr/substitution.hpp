#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worldfork/expr/expr.hpp"
#include "worldfork/expr/noise.hpp"

namespace worldfork {

/// Re-applies a tape's operations to new values of its inputs. With concrete values that evaluates
/// the tape; with symbolic ones it copies the tape onto theirs, folding constants on the way. Only
/// the nodes that a request needs are visited, each once.
class Substitution {
 public:
  /// `noise` redraws or re-records noise nodes; without it they are an error.
  explicit Substitution(std::shared_ptr<const Tape> source, std::optional<Noise> noise = {});

  /// Sets the value of a node, usually an input, before anything that uses it is asked for.
  void bind(NodeId node, const Expr& value);
  /// The new value of `x`, which is concrete or on the source tape.
  Expr operator()(const Expr& x);

 private:
  Expr rebuild(NodeId node);

  std::shared_ptr<const Tape> source_;
  std::optional<Noise> noise_;
  std::vector<std::optional<Expr>> values_;
  std::vector<NodeId> pending_;
  std::vector<const Expr*> operands_;
};

}  // namespace worldfork

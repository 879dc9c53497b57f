#pragma once

#include <deque>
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
  /// Forgets every value, in time proportional to their number.
  void clear();

 private:
  static constexpr std::uint32_t kUnknown = ~std::uint32_t{0};
  /// Marks a place in `numbers_`. Most values of a long tape are single numbers.
  static constexpr std::uint32_t kNumber = std::uint32_t{1} << 31U;

  bool is_known(NodeId node) const { return slots_[node] != kUnknown; }
  bool is_number(NodeId node) const { return (slots_[node] & kNumber) != 0; }
  Expr value(NodeId node) const;
  void set(NodeId node, double number);
  void set(NodeId node, const Expr& value);
  /// From the values of its operands.
  void compute(NodeId node);
  Expr rebuild(NodeId node);

  std::shared_ptr<const Tape> source_;
  std::optional<Noise> noise_;
  std::vector<std::uint32_t> slots_;  // by node: its place in numbers_ or values_
  std::vector<double> numbers_;
  std::deque<Expr> values_;
  std::vector<NodeId> known_;  // the nodes that have a place
  std::vector<NodeId> pending_;
  std::vector<Expr> unpacked_;  // the operands that are numbers
  std::vector<const Expr*> operands_;
};

}  // namespace worldfork

#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "graph/routine.hpp"

namespace worldfork {

/// A function: inputs of one tape, and outputs that need no other.
struct Formula {
  std::vector<Expr> inputs;
  std::vector<Expr> outputs;
};

/// The same function with one input and one output for each element, and no array in between.
/// Nothing if it is too large to gain by that, or has an operation with no scalar form.
std::optional<Formula> unrolled(const Formula& formula);

/// A `Routine` for one row at a time. It runs a formula of scalars alone without the vector
/// kernels, whose latency is most of the cost of a few dozen operations.
class SmallRoutine {
 public:
  explicit SmallRoutine(const Formula& formula);
  /// As `Routine::run`.
  void run(std::span<const double> in, std::span<double> out);

 private:
  struct Instruction {
    Op op;
    NodeId result;
    std::array<NodeId, 3> operands;
  };

  std::optional<Routine> general_;
  std::vector<Instruction> instructions_;
  std::vector<double> registers_;
  std::vector<NodeId> inputs_;
  std::vector<NodeId> outputs_;
};

}  // namespace worldfork

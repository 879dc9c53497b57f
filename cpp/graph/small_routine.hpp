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
  /// End to end. They keep their values from run to run.
  std::span<double> inputs() { return {registers_.data(), input_size_}; }
  /// The outputs, end to end, until the next run.
  std::span<const double> run();

 private:
  struct Instruction {
    std::uint32_t code;  ///< An `Op`, or one of those that join a product and a sum.
    std::uint32_t result;
    std::array<std::uint32_t, 3> operands;
  };
  void assemble(const Tape& tape, std::span<const NodeId> inputs, std::span<const NodeId> outputs);

  std::size_t input_size_ = 0;
  std::size_t output_size_ = 0;
  std::optional<Routine> general_;
  std::vector<Instruction> instructions_;
  std::vector<double> registers_;  // the inputs, the outputs, and then the rest
};

}  // namespace worldfork

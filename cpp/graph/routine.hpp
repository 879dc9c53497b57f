#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "worldfork/expr/expr.hpp"

namespace worldfork {

namespace routine {
struct Code;
}

/// A formula compiled for an interpreter that allocates nothing. Long arrays are swept in
/// cache-sized tiles, with every operation that can share a sweep in it. An instance serves one
/// thread; copies share their code.
class Routine {
 public:
  enum class Batching {
    Single,
    /// Evaluates several rows at once across vector lanes, if that costs little more than one.
    Cheapest,
  };

  /// `inputs` are inputs of one tape, and hold finite numbers if `finite_inputs`. Each output is
  /// concrete or on that tape, and needs no other input and no noise.
  Routine(std::span<const Expr> inputs, std::span<const Expr> outputs,
          Batching batching = Batching::Single, bool finite_inputs = false);

  /// One row: the inputs end to end, and likewise the outputs.
  void run(std::span<const double> in, std::span<double> out);

  /// How many rows `evaluate` takes at most. A row's results never depend on the others.
  std::size_t lanes() const;
  /// Evaluates `rows` rows, laid one after another.
  void evaluate(const double* in, std::size_t rows);
  /// After `evaluate`: element `e` of this output for row `r` is at `e * lanes() + r`.
  const double* output(std::size_t index) const;
  /// Copies that output for each of the first `rows` rows, one after another.
  void read(std::size_t index, double* out, std::size_t rows) const;

  /// Roughly the nanoseconds that `evaluate` takes, counted from the operations.
  double cost() const;
  /// Whether every function that it calls is `Function::concurrent`.
  bool concurrent() const;

 private:
  struct alignas(64) Line {
    double elements[8];
  };

  std::shared_ptr<const routine::Code> code_;
  std::vector<Line> memory_;
};

}  // namespace worldfork

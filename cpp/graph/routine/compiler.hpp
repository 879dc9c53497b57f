// From a simplified tape to instructions: choose kernels, order them into sweeps, place the values.
#pragma once

#include <any>
#include <boost/container/small_vector.hpp>
#include <deque>
#include <span>
#include <vector>

#include "graph/routine/instruction.hpp"
#include "graph/views.hpp"
#include "worldfork/expr/tape.hpp"

namespace worldfork::routine {

inline constexpr NodeId kNoNode = ~NodeId{0};

/// One kernel, applied to nodes.
struct Step {
  Form form;
  NodeId node;  ///< What it computes.
  boost::container::small_vector<NodeId, 3> operands;
  /// The elements that it sweeps, or 0 if it cannot work tile by tile.
  std::uint32_t rows = 0;
  /// The result that it makes tile by tile, if any: `node`, or a second one.
  NodeId swept = kNoNode;
  /// For a product with a data matrix: the matrix.
  NodeId matrix = kNoNode;
  /// Steps that sweep tile by tile share a sweep if their stage and rows agree.
  std::uint32_t stage = 0;

  /// For a gather or a scatter: how often its positions neither repeat nor follow on.
  std::uint32_t jumps = 0;
  /// For a product or a triangular solve: where the matrices lie in the operands.
  Strides left = {}, right = {};
  /// For `Form::Addends`, with nodes in place of offsets.
  std::vector<Addend> addends = {};

  bool is_tiled(std::size_t lanes) const { return rows * lanes > kTile; }
  /// Whether it reads an operand of that size in step with its sweep.
  bool sweeps(std::size_t operand_size) const {
    return operand_size == rows && form != Form::Collect && form != Form::Columns;
  }
};

/// Moves a formula of one input to a new tape, if a matrix that many products share gains by a
/// copy.
void align_matrices(std::shared_ptr<Tape>& tape, std::span<NodeId> roots);
/// The steps that `roots` need, operands first.
std::vector<Step> lower(const Tape& tape, const Views& views, std::span<const NodeId> roots);
/// Roughly the nanoseconds that they take.
double estimate(const Tape& tape, std::span<const Step> steps, std::size_t lanes);
/// Reorders the steps so that each sweep holds as many as it can.
void schedule(const Tape& tape, std::vector<Step>& steps, std::size_t lanes);

struct Code {
  /// Instructions up to `end`: one sweep over `length` doubles, or with 0, each by itself.
  struct Segment {
    std::size_t end;
    std::size_t length;
  };
  struct Port {
    std::uint32_t offset;
    std::size_t size;
  };

  std::size_t lanes = 1;
  double cost = 0;
  bool concurrent = true;
  const PortKernels* ports = &routine_ports();
  std::vector<Instruction> instructions;
  std::vector<Segment> segments;
  Port input{};
  std::vector<Port> outputs;
  std::vector<std::pair<std::uint32_t, Array>> constants;
  std::size_t memory_size = 0;
  /// What the instructions point to.
  std::deque<std::any> tables;
};

/// `steps` are scheduled. The tape has one input.
Code link(const Tape& tape, const Views& views, std::span<const Step> steps,
          std::span<const NodeId> roots, std::size_t lanes);

/// The details of `Form::Plain`. With several lanes, `c` has room for one lane's operands and
/// result.
struct PlainCall : Details {
  Op op;
  Dims op_dims;
  std::shared_ptr<const Function> function;
  std::vector<Code::Port> operands;
  std::size_t lanes;
};
void run_plain(const Instruction& instruction, double* memory, std::size_t, std::size_t);

}  // namespace worldfork::routine

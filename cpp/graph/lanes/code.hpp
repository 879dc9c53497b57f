// A tape as instructions over registers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "graph/lanes/kernels.hpp"
#include "graph/simplify.hpp"

namespace worldfork::lanes {

/// Where a value is kept, and what `Place::offset` counts there.
enum class Home : std::uint8_t {
  // The same in every lane.
  Number,       ///< `Pool::numbers`.
  Table,        ///< `Pool::tables`.
  SharedInput,  ///< The inputs.
  Scratch,      ///< Elements of the machine's scratch memory.
  // One for each lane.
  LaneInput,  ///< The inputs: one of size one is read where it is.
  Weight,     ///< The incoming log weight.
  Register,   ///< Rows of a tile.
};

struct Place {
  Home home = Home::Register;
  std::uint32_t size = 1;
  std::uint32_t offset = 0;

  bool shared() const { return home <= Home::Scratch; }
  bool operator==(const Place&) const = default;
};

/// Consecutive rows of a result, which come from consecutive rows of each operand.
struct Stretch {
  std::uint32_t rows;
  std::array<std::uint32_t, 3> from;  ///< The first row of each operand.

  bool operator==(const Stretch&) const = default;
};

/// A chain on consecutive rows, over which none of its instructions begins a new stretch.
struct Pass {
  std::uint32_t first_link, rows;
  bool flat;  ///< Whether the rows can be run as one.

  bool operator==(const Pass&) const = default;
};

struct Instruction {
  enum class Kind : std::uint8_t {
    Plain,  ///< `op`. A call is of `Pool::functions[dims[0]]`, with the log weight as a last
            ///< operand.
    Fused,  ///< `fused`.
    Load,   ///< Copies input dims[0].
    Store,  ///< Copies its operand to output dims[0].
  };
  Kind kind = Kind::Plain;
  Op op = Op::Add;
  Fused fused = Fused::Copy;
  Dims dims{};
  std::uint32_t result = 0;  ///< Like the operands, an index into `Code::places`.
  std::uint32_t first_operand = 0;
  std::uint32_t operand_count = 0;
  /// An elementwise instruction reads slices and shifts of arrays where they lie. Its result is
  /// then these of `Code::stretches`, end to end.
  std::uint32_t first_stretch = 0;
  std::uint32_t stretch_count = 0;
  /// On a tile, these of `Code::passes` do the work of `chained` instructions, from this one on.
  std::uint32_t chained = 0;
  std::uint32_t first_pass = 0;
  std::uint32_t pass_count = 0;

  /// Whether it is elementwise on single numbers, as most of a filter's step is. The next two then
  /// repeat what its operands' places say, with the result for those that it lacks.
  bool scalar = false;
  std::array<bool, 3> shared{};
  std::array<std::uint32_t, 3> places{};

  bool operator==(const Instruction&) const = default;
};

/// It holds no constants, so the steps of a loop share one.
struct Code {
  std::vector<Place> places;  ///< The first are those of the inputs.
  std::size_t inputs = 0;
  std::vector<Instruction> prelude;  ///< On shared values: run once.
  std::vector<Instruction> body;     ///< Run on each tile.
  std::vector<std::uint32_t> operands;
  std::vector<Stretch> stretches;
  std::vector<Pass> passes;
  std::vector<Link> links;
  std::vector<std::uint32_t> lane_inputs;  ///< The places at `Home::LaneInput`.
  std::vector<std::uint32_t> borrowed;     ///< Those at `Home::Table` and `Home::SharedInput`.
  std::vector<std::uint32_t> outputs;      ///< The place that each output is copied from.
  std::uint32_t weight_in = 0, weight_out = 0;
  std::size_t rows = 0;     ///< Of registers.
  std::size_t scratch = 0;  ///< Elements.
  std::size_t work = 0;     ///< Elements computed for each lane.
  std::size_t widest = 1;   ///< The most elements in a register.

  std::span<const std::uint32_t> operands_of(const Instruction& instruction) const {
    return {operands.data() + instruction.first_operand, instruction.operand_count};
  }
  std::span<const Stretch> stretches_of(const Instruction& instruction) const {
    return {stretches.data() + instruction.first_stretch, instruction.stretch_count};
  }
  /// Whether some row of the result comes from another row of operand `k`.
  bool shifts(const Instruction& instruction, std::size_t k) const;
  std::size_t hash() const;
  bool operator==(const Code&) const = default;
};

class TileSolver;

struct Pool {
  std::vector<double> numbers;
  std::vector<Array> tables;
  std::vector<std::shared_ptr<const Function>> functions;
  std::vector<std::shared_ptr<const TileSolver>> solvers;  ///< For each function; mostly null.
};

/// What is done with one root of a tape. Effects happen in order.
struct Effect {
  enum class Kind : std::uint8_t {
    Require,  ///< The log weight becomes NaN unless the root is true.
    Weigh,    ///< The root is added to the log weight.
    Tally,    ///< The root is added to `output`, in lanes that still have weight.
    Store,    ///< The root is `output`.
  };
  Kind kind;
  std::uint32_t output = 0;
};

struct Assembled {
  Code code;
  Pool pool;
};

/// `effects` has an entry for each root, and `shared` says of each input whether every lane has the
/// same value.
Assembled assemble(const Simplified& source, std::span<const Effect> effects,
                   const std::vector<bool>& shared, std::size_t outputs);

/// Gives the body its chains.
void form_chains(Code& code);

/// Sets the offsets of registers and scratch values, reusing those that are no longer needed.
void allocate_registers(Code& code);

}  // namespace worldfork::lanes

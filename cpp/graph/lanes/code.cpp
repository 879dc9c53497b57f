#include "graph/lanes/code.hpp"

#include <algorithm>
#include <map>

#include "worldfork/core/error.hpp"

namespace worldfork::lanes {
namespace {

/// Claims `size` more of the `used` elements.
std::uint32_t claim(std::size_t& used, std::size_t size) {
  if (used + size > std::numeric_limits<std::uint32_t>::max()) {
    fail(Cause::Limit, "one step of the model holds more than 2^32 numbers at once");
  }
  return static_cast<std::uint32_t>((used += size) - size);
}

}  // namespace

bool Code::shifts(const Instruction& instruction, std::size_t k) const {
  for (std::uint32_t row = 0; const Stretch& stretch : stretches_of(instruction)) {
    if (stretch.from[k] != row) return true;
    row += stretch.rows;
  }
  return false;
}

std::size_t Code::hash() const {
  std::size_t result = work;
  for (const std::uint32_t operand : operands) result = result * 1'000'003 + operand;
  for (const Instruction& step : body) result = result * 31 + static_cast<std::size_t>(step.op);
  return result;
}

void allocate_registers(Code& code) {
  for (const Instruction& instruction : code.prelude) {
    Place& place = code.places[instruction.result];
    place.offset = claim(code.scratch, place.size);
  }

  std::vector<std::uint32_t> uses(code.places.size());
  for (const std::uint32_t operand : code.operands) ++uses[operand];
  ++uses[code.weight_out];
  std::map<std::uint32_t, std::vector<std::uint32_t>> spare;  // offsets, by size
  const auto release = [&](std::uint32_t operand) {
    const Place& place = code.places[operand];
    if (--uses[operand] == 0 && place.home == Home::Register)
      spare[place.size].push_back(place.offset);
  };
  // Operands that must outlast their instruction, and the chain that it is in.
  std::vector<std::uint32_t> held;
  for (std::size_t chained = 0; const Instruction& instruction : code.body) {
    if (chained == 0) {
      std::ranges::for_each(held, release);
      held.clear();
      chained = std::max(instruction.chained, 1U);
    }
    --chained;
    const bool in_place = instruction.kind != Instruction::Kind::Plain ||
                          is_elementwise(instruction.op) || is_noise(instruction.op);
    for (std::size_t k = 0; const std::uint32_t operand : code.operands_of(instruction)) {
      if (in_place && !code.shifts(instruction, k++)) {
        release(operand);
      } else {
        held.push_back(operand);
      }
    }
    Place& place = code.places[instruction.result];
    code.work += place.size * (instruction.op == Op::MatMul ? instruction.dims[1] : std::size_t{1});
    if (instruction.kind == Instruction::Kind::Store) continue;
    code.widest = std::max<std::size_t>(code.widest, place.size);
    if (std::vector<std::uint32_t>& offsets = spare[place.size]; offsets.empty()) {
      place.offset = claim(code.rows, place.size);
    } else {
      place.offset = offsets.back();
      offsets.pop_back();
    }
  }
}

}  // namespace worldfork::lanes

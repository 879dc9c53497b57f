// Joins consecutive light instructions of one size into chains. A chain takes a block of lanes
// through all of them, and stores only the results that something else reads.
#include <algorithm>
#include <optional>

#include "graph/lanes/code.hpp"

namespace worldfork::lanes {
namespace {

constexpr std::size_t kLongestChain = 32;

std::optional<Light> light_of(const Instruction& instruction) {
#define WORLDFORK_IF_PLAIN(Name, function, arity) \
  if (instruction.op == Op::Name) return Light::Name;
#define WORLDFORK_IF_FUSED(Name, function, arity) \
  if (instruction.fused == Fused::Name) return Light::Name;
  if (instruction.kind == Instruction::Kind::Plain) {
    WORLDFORK_LIGHT_OPS(WORLDFORK_IF_PLAIN)
  } else if (instruction.kind == Instruction::Kind::Fused) {
    WORLDFORK_FUSED_OPS(WORLDFORK_IF_FUSED)
  }
  return std::nullopt;
}

class Chainer {
 public:
  explicit Chainer(Code& code) : code_(code), uses_(code.places.size()) {
    for (const std::uint32_t operand : code.operands) ++uses_[operand];
    ++uses_[code.weight_out];
  }

  /// Makes the longest chain of the first of `rest`, and says how many it took.
  std::size_t chain(std::span<Instruction> rest) {
    const std::uint32_t rows = size_of(rest[0].result);
    std::size_t count = 0;
    while (count < std::min(rest.size(), kLongestChain) && rows > 0 && light_of(rest[count]) &&
           size_of(rest[count].result) == rows && !reads_ahead(rest[count], rest.first(count))) {
      ++count;
    }
    if (count == 0) return 1;
    rest[0].chained = static_cast<std::uint32_t>(count);
    rest[0].first_pass = static_cast<std::uint32_t>(code_.passes.size());
    stretches_.assign(count, {});
    for (std::uint32_t row = 0; row < rows; row += code_.passes.back().rows) {
      add_pass(rest.first(count), row);
      ++rest[0].pass_count;
    }
    return count;
  }

 private:
  /// The stretch of an instruction that holds the row in hand.
  struct Cursor {
    std::uint32_t index = 0, first_row = 0;
  };

  std::uint32_t size_of(std::uint32_t place) const { return code_.places[place].size; }

  /// Whether it needs other rows than its own of a result of `earlier`.
  bool reads_ahead(const Instruction& instruction, std::span<const Instruction> earlier) const {
    for (std::size_t k = 0; const std::uint32_t operand : code_.operands_of(instruction)) {
      if (code_.shifts(instruction, k++) &&
          std::ranges::find(earlier, operand, &Instruction::result) != earlier.end()) {
        return true;
      }
    }
    return false;
  }

  /// What is left, from `row` on, of the stretch that holds it.
  Stretch stretch_at(const Instruction& instruction, std::uint32_t row, Cursor& cursor) const {
    const auto stretches = code_.stretches_of(instruction);
    if (stretches.empty()) return {size_of(instruction.result) - row, {row, row, row}};
    if (row == cursor.first_row + stretches[cursor.index].rows) cursor = {cursor.index + 1, row};
    Stretch stretch = stretches[cursor.index];
    stretch.rows -= row - cursor.first_row;
    for (std::uint32_t& from : stretch.from) from += row - cursor.first_row;
    return stretch;
  }

  Term term(std::uint32_t place, std::uint32_t row, Pass& pass) const {
    const bool single = size_of(place) == 1;
    pass.flat &= single == code_.places[place].shared();
    return single ? Term{place, 0, 0} : Term{place, row, ~std::uint32_t{0}};
  }
  std::uint32_t shared(std::uint32_t place) const { return code_.places[place].shared() ? 1 : 0; }

  /// Adds the links for the rows from `row` up to the next end of a stretch.
  void add_pass(std::span<const Instruction> chain, std::uint32_t row) {
    std::vector<Link>& links = code_.links;
    Pass pass{static_cast<std::uint32_t>(links.size()), ~std::uint32_t{0}, true};
    for (std::size_t i = 0; i < chain.size(); ++i) {
      const Stretch stretch = stretch_at(chain[i], row, stretches_[i]);
      pass.rows = std::min(pass.rows, stretch.rows);
      const auto operands = code_.operands_of(chain[i]);
      auto held = i == 0 ? operands.end() : std::ranges::find(operands, chain[i - 1].result);
      if (i > 0 && (held == operands.end() || uses_[*held] > 1)) {
        links.push_back({Link::kPut, {term(chain[i - 1].result, row, pass)}});
      }
      if (held == operands.end()) {
        held = std::ranges::min_element(operands, {}, [&](auto place) { return shared(place); });
        const std::uint32_t from = stretch.from[held - operands.begin()];
        links.push_back({Link::kTake + shared(*held), {term(*held, from, pass)}});
      }
      const std::size_t position = held - operands.begin();
      Link link{Link::code_of(light_of(chain[i]).value_or(Light::Copy), position), {}};
      for (std::size_t k = 0, terms = 0; k < operands.size(); ++k) {
        if (k == position) continue;
        link.code += shared(operands[k]) << terms;
        link.terms[terms++] = term(operands[k], stretch.from[k], pass);
      }
      links.push_back(link);
    }
    links.push_back({Link::kPutLast, {term(chain.back().result, row, pass)}});
    code_.passes.push_back(pass);
  }

  Code& code_;
  std::vector<std::uint32_t> uses_;  // by place
  std::vector<Cursor> stretches_;    // by instruction of the chain
};

}  // namespace

void form_chains(Code& code) {
  Chainer chainer(code);
  for (std::span<Instruction> rest = code.body; !rest.empty();) {
    rest = rest.subspan(chainer.chain(rest));
  }
}

}  // namespace worldfork::lanes

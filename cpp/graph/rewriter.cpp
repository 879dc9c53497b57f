#include "graph/rewriter.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "worldfork/random/key.hpp"

namespace worldfork {
namespace {

std::uint64_t mixed(std::uint64_t hash, std::uint64_t word) { return random_bits(hash, word + 1); }

bool commutes(Op op) {
  return op == Op::Add || op == Op::Multiply || op == Op::Equal || op == Op::NotEqual ||
         op == Op::And || op == Op::Or;
}

}  // namespace

Rewriter::Rewriter(std::size_t expected_nodes)
    : tape_(kEmpty), table_(std::bit_ceil(expected_nodes + 64), Entry{kEmpty, 0}) {
  ranges_.reserve(expected_nodes + 16);
}

/// The table's entry for the node that `same` accepts; `kEmpty` if it has yet to be filled.
template <class Same>
NodeId& Rewriter::slot(std::uint64_t hash, Same same) {
  if (entries_ * 4 > table_.size() * 3) {
    std::vector<Entry> larger(table_.size() * 2, Entry{kEmpty, 0});
    for (const Entry& entry : table_) {
      if (entry.node == kEmpty) continue;
      std::size_t at = entry.hash;
      while (larger[at &= larger.size() - 1].node != kEmpty) ++at;
      larger[at] = entry;
    }
    table_.swap(larger);
  }
  const auto short_hash = static_cast<std::uint32_t>(hash);
  for (std::size_t at = short_hash;; ++at) {
    Entry& entry = table_[at &= table_.size() - 1];
    if (entry.node == kEmpty) {
      ++entries_;
      entry.hash = short_hash;
      return entry.node;
    }
    if (entry.hash == short_hash && same(entry.node)) return entry.node;
  }
}

NodeId Rewriter::noted(NodeId id, const Range& range) {
  if (id == ranges_.size()) ranges_.push_back(range);
  return id;
}

NodeId Rewriter::input(std::size_t size, const Range& range) {
  return noted(tape_.add_input(size), range);
}

NodeId Rewriter::constant(double value) { return constant(Array(value)); }

NodeId Rewriter::constant(const Array& value) {
  const std::span<const double> elements = value.elements();
  std::uint64_t hash = 0;
  bool uniform = elements.size() > 1;
  for (const double x : elements) {
    hash = std::rotl(hash, 27) * 5 + std::bit_cast<std::uint64_t>(x);
    uniform &= x == elements[0];
  }
  if (uniform) return constant(elements[0]);
  NodeId& node = slot(mixed(hash, elements.size()), [&](NodeId other) {
    return is(other, Op::Constant) && tape_[other].size == elements.size() &&
           std::memcmp(tape_.constant(other).data(), elements.data(), elements.size_bytes()) == 0;
  });
  if (node == kEmpty) node = noted(tape_.add_constant(value), Range::of(elements));
  return node;
}

Range Rewriter::infer(Op op, std::span<const NodeId> operands, const Dims& dims) {
  operand_ranges_.clear();
  for (const NodeId id : operands) operand_ranges_.push_back(ranges_[id]);
  Range range = range_of(op, dims, operand_ranges_, operands.empty() ? 0 : tape_[operands[0]].size);
  if (op == Op::Multiply && operands[0] == operands[1]) {
    range.low = std::max(range.low, 0.);
    range.nan = ranges_[operands[0]].nan;
  }
  return range;
}

NodeId Rewriter::intern(Op op, std::size_t size, std::span<const NodeId> operands,
                        const Dims& dims) {
  std::uint64_t hash =
      (size << 8) + static_cast<std::uint64_t>(op) + (std::uint64_t(dims[0]) << 40);
  for (const NodeId id : operands) hash = mixed(hash, id);
  NodeId& node = slot(mixed(hash, 0), [&](NodeId other) {
    return is(other, op) && tape_[other].size == size && tape_[other].dims == dims &&
           std::ranges::equal(tape_.operands(other), operands);
  });
  if (node == kEmpty) node = noted(tape_.add(op, size, operands, dims), infer(op, operands, dims));
  return node;
}

NodeId Rewriter::plain(Op op, std::initializer_list<NodeId> operands) {
  std::size_t size = 1;
  for (const NodeId id : operands) size = tape_[id].size == 1 ? size : tape_[id].size;
  return intern(op, size, {operands.begin(), operands.size()});
}

/// A constant, if the operands are constants or the result's range is one point.
Rewriter::Rewritten Rewriter::fold(Op op, std::size_t size, std::span<const NodeId> operands,
                                   const Dims& dims) {
  const auto is_constant = [this](NodeId id) { return is(id, Op::Constant); };
  if (!is_noise(op) && std::ranges::all_of(operands, is_constant)) {
    operand_values_.clear();
    for (const NodeId id : operands) operand_values_.push_back(tape_.constant(id));
    Array result = size == 1 ? Array() : Array::uninitialised({static_cast<std::int64_t>(size)});
    evaluate(op, dims, operand_values_, result.fill_span());
    return constant(result);
  }
  const Range range = infer(op, operands, dims);
  if (size > 0 && !range.nan && range.low == range.high) return constant(range.low);
  return {};
}

NodeId Rewriter::elementwise(Op op, std::span<const NodeId> operands) {
  std::size_t size = 1;
  for (const NodeId id : operands) size = tape_[id].size == 1 ? size : tape_[id].size;
  if (const Rewritten folded = fold(op, size, operands, {})) return *folded;
  if (operands.size() != 2) {
    const Rewritten simpler = operands.size() == 1
                                  ? unary_rule(op, operands[0])
                                  : where_rule(operands[0], operands[1], operands[2]);
    return simpler ? *simpler : intern(op, size, operands);
  }
  NodeId a = operands[0], b = operands[1];
  // A constant goes last.
  if (commutes(op) && (is(a, Op::Constant) || (a > b && !is(b, Op::Constant)))) std::swap(a, b);
  const Rewritten simpler = op >= Op::Less ? logic_rule(op, a, b) : arithmetic_rule(op, a, b);
  return simpler ? *simpler : plain(op, {a, b});
}

NodeId Rewriter::structured(Op op, std::size_t size, std::span<const NodeId> operands,
                            const Dims& dims) {
  if (const Rewritten folded = fold(op, size, operands, dims)) return *folded;
  const bool by_rows = op == Op::Sum || op == Op::Product || op == Op::Max || op == Op::Cumsum;
  if ((by_rows && dims[0] == 1) || (op == Op::Concat && operands.size() == 1)) return operands[0];
  if (op == Op::Gather && size > 0) {
    if (const Rewritten simpler = gather_rule(operands[0], operands[1])) return *simpler;
  }
  return intern(op, size, operands, dims);
}

NodeId Rewriter::call(const Tape& source, NodeId id, std::span<const NodeId> operands) {
  const std::shared_ptr<const Function>& function = source.function(id);
  std::uint64_t hash = source[id].size;
  for (const NodeId operand : operands) hash = mixed(hash, operand);
  NodeId& node = slot(hash, [&](NodeId other) {
    return is(other, Op::Call) && tape_.function(other) == function &&
           tape_[other].size == source[id].size &&
           std::ranges::equal(tape_.operands(other), operands);
  });
  if (node == kEmpty) node = noted(tape_.add_call(function, source[id].size, operands), {});
  return node;
}

NodeId Rewriter::widen(NodeId id, std::size_t size) {
  if (tape_[id].size == size) return id;
  const std::optional<double> value = number(id);
  const Array filled = Array::full({static_cast<std::int64_t>(size)}, value.value_or(0));
  const NodeId wide = noted(tape_.add_constant(filled), Range::of(filled.elements()));
  return value ? wide : intern(Op::Gather, size, std::array{id, wide});
}

}  // namespace worldfork

// Backward slicing (Weiser 1981), element by element.
#include "graph/moves/slice.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "worldfork/expr/arrays.hpp"

namespace worldfork::moves {
namespace {

using namespace flat;

/// A vector made of more stretches than this is one gather.
constexpr std::size_t kFewStretches = 16;
/// Positions this far apart are sorted more quickly than they are ticked off.
constexpr std::size_t kSparse = 16;

void make_set(Indices& positions) {
  if (!std::ranges::is_sorted(positions)) {
    const std::size_t end = std::ranges::max(positions) + std::size_t{1};
    if (end > kSparse * positions.size()) {
      std::ranges::sort(positions);
    } else {
      std::vector<bool> seen(end);
      for (const std::uint32_t position : positions) seen[position] = true;
      positions.clear();
      for (std::uint32_t position = 0; position < end; ++position) {
        if (seen[position]) positions.push_back(position);
      }
    }
  }
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
}

/// An operation on whole arrays, cut into the smallest pieces that it can be applied to.
struct Pieces {
  Pieces(const Wiring& wiring, NodeId id) : count(wiring.problems(id)) {
    const Node& node = wiring.node(id);
    by_rows = node.op == Op::MatMul && count == 1;
    if (by_rows) count = node.dims[0];
    width = static_cast<std::uint32_t>(node.size / count);
  }

  std::size_t count;
  std::uint32_t width;  ///< Of the result.
  bool by_rows;         ///< Whether these are the rows of a product, which share its right operand.
};

/// What some positions of a node read in operand `k`, which is no lookup's table. Of an operation
/// on whole arrays they are whole pieces.
void for_each_read(const Wiring& wiring, NodeId id, const Indices& positions, std::size_t k,
                   const auto& visit) {
  const Op op = wiring.node(id).op;
  const std::size_t size = wiring.node(wiring.tape()->operands(id)[k]).size;
  if (is_elementwise(op) || op == Op::Gather) {
    for (const std::uint32_t position : positions) visit(wiring.operand(id, k, position));
    return;
  }
  const Pieces pieces(wiring, id);
  if (pieces.by_rows && k == 1) {
    for (std::size_t i = 0; i < size; ++i) visit(wiring.operand(id, k, i));
    return;
  }
  const std::size_t length = size / pieces.count;
  for (std::size_t at = 0; at < positions.size(); at += pieces.width) {
    const std::size_t first = positions[at] / pieces.width * length;
    for (std::size_t i = 0; i < length; ++i) visit(wiring.operand(id, k, first + i));
  }
}

/// The entries of its table that some positions of a lookup can read.
Indices entries_of(const Wiring& wiring, NodeId id, const Indices& positions) {
  Indices entries;
  Wiring::Window previous;
  for (const std::uint32_t position : positions) {
    const Wiring::Window window = wiring.window({id, position});
    for (std::uint32_t i = window.first; window != previous && i < window.last; ++i)
      entries.push_back(i);
    previous = window;
  }
  make_set(entries);
  return entries;
}

Indices whole_pieces(const Indices& positions, std::uint32_t width) {
  Indices whole;
  for (const std::uint32_t position : positions) {
    if (!whole.empty() && position <= whole.back()) continue;
    for (std::uint32_t i = 0; i < width; ++i) whole.push_back(position - position % width + i);
  }
  return whole;
}

}  // namespace

Cone::Cone(const Wiring& wiring, std::span<const Element> wanted) : wiring_(wiring) {
  std::map<NodeId, Indices> pending;
  auto recent = pending.end();
  const auto need = [&](Element element) {
    ++work_;
    if (wiring.is_constant(element)) return;
    if (recent == pending.end() || recent->first != element.node)
      recent = pending.try_emplace(element.node).first;
    Indices& positions = recent->second;
    if (positions.empty() || positions.back() != element.position)
      positions.push_back(element.position);
  };
  std::ranges::for_each(wanted, need);
  // A formula always has an input.
  const NodeId input = wiring.tape()->inputs()[0];
  while (!pending.empty() || parts_.empty() || !part_of_.contains(input)) {
    if (pending.empty()) need({input, 0});
    auto last = pending.extract(std::prev(pending.end()));
    recent = pending.end();
    const NodeId id = last.key();
    const Node& node = wiring.node(id);
    Indices positions = std::move(last.mapped());
    make_set(positions);
    if (node.op == Op::Gather) {
      for (const std::uint32_t entry : entries_of(wiring, id, positions))
        need(wiring.operand(id, 0, entry));
    } else if (!is_elementwise(node.op) && node.op != Op::Input) {
      positions = whole_pieces(positions, Pieces(wiring, id).width);
    }
    for (std::size_t k = node.op == Op::Gather ? 1 : 0; k < node.operand_count; ++k) {
      for_each_read(wiring, id, positions, k, need);
    }
    part_of_[id] = 0;
    slots_ += positions.size();
    parts_.push_back({id, std::move(positions), 0});
  }
  std::ranges::sort(parts_, {}, &Part::node);
  for (std::size_t number = 0, slot = 0; Part& part : parts_) {
    part_of_[part.node] = number++;
    part.first_slot = std::exchange(slot, slot + part.positions.size());
  }
}

std::span<const std::uint32_t> Cone::places() const {
  return parts_[part_of(wiring_.tape()->inputs()[0])].positions;
}

std::uint32_t Cone::rank(const Part& part, std::uint32_t position) const {
  const Indices& positions = part.positions;
  if (positions.back() - positions.front() + 1 == positions.size())
    return position - positions.front();
  return static_cast<std::uint32_t>(std::ranges::lower_bound(positions, position) -
                                    positions.begin());
}

Slice::Slice(const Cone& cone)
    : Slice(cone, Expr::input(std::make_shared<Tape>(~NodeId{0}), shape_of(cone.places().size()),
                              DType::Real)) {}

Slice::Slice(const Cone& cone, Expr row) : cone_(cone), row_(std::move(row)) {
  for (const Cone::Part& part : cone.parts())
    values_.push_back(spread(record(part), part.positions.size()));
}

Expr Slice::operator()(std::span<const Element> elements) const {
  return spread(collect(elements), elements.size());
}

Expr Slice::collect(std::span<const Element> elements) const {
  if (elements.empty()) return constant({});
  if (std::ranges::count(elements, elements[0]) == std::ssize(elements))
    elements = elements.first(1);
  constexpr std::size_t kConstants = ~std::size_t{0};
  const Wiring& wiring = cone_.wiring();
  std::vector<double> constants;
  std::vector<std::pair<std::size_t, Indices>> stretches;  // positions in one part
  NodeId node = ~NodeId{0};
  for (std::size_t part = kConstants; const Element element : elements) {
    if (std::exchange(node, element.node) != element.node)
      part = wiring.is_constant(element) ? kConstants : cone_.part_of(node);
    if (stretches.empty() || stretches.back().first != part)
      stretches.emplace_back(part, Indices{});
    stretches.back().second.push_back(
        part == kConstants ? constants.size() : cone_.rank(cone_.parts()[part], element.position));
    if (part == kConstants) constants.push_back(wiring.constant(element));
  }
  const Expr numbers = constant(constants);
  const auto source = [&](std::size_t of) -> const Expr& {
    return of == kConstants ? numbers : values_[of];
  };

  std::vector<Expr> pieces;
  if (stretches.size() <= kFewStretches) {
    for (const auto& [part, at] : stretches)
      pieces.push_back(spread(take(source(part), at), at.size()));
    return join(pieces);
  }
  std::unordered_map<std::size_t, std::size_t> starts;
  Indices order;
  for (std::size_t end = 0; const auto& [part, at] : stretches) {
    const auto [start, is_new] = starts.try_emplace(part, end);
    if (is_new) end += pieces.emplace_back(source(part)).size();
    for (const std::uint32_t position : at) order.push_back(start->second + position);
  }
  return take(join(pieces), order);
}

Expr Slice::record(const Cone::Part& part) const {
  const Wiring& wiring = cone_.wiring();
  const Node& node = wiring.node(part.node);
  if (node.op == Op::Input) return row_;
  if (node.op == Op::Gather) return record_lookup(part);

  std::vector<Expr> operands(node.operand_count);
  std::vector<const Expr*> pointers;
  Elements read;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    read.clear();
    for_each_read(wiring, part.node, part.positions, k,
                  [&](Element source) { read.push_back(source); });
    pointers.push_back(&(operands[k] = is_elementwise(node.op) ? collect(read) : (*this)(read)));
  }
  if (is_elementwise(node.op)) return flatten(elementwise(node.op, pointers));
  const Shape shape = shape_of(part.positions.size());
  if (node.op == Op::Call) return call(wiring.tape()->function(part.node), operands, shape);
  Dims dims = node.dims;
  if (const Pieces pieces(wiring, part.node); pieces.by_rows) {
    dims[0] = static_cast<std::int32_t>(part.positions.size() / pieces.width);
  }
  return apply(node.op, pointers, shape, DType::Real, dims);
}

Expr Slice::record_lookup(const Cone::Part& part) const {
  const Wiring& wiring = cone_.wiring();
  const Indices entries = entries_of(wiring, part.node, part.positions);
  if (entries.empty()) return kNaN;
  Elements table, index;
  for (const std::uint32_t entry : entries) table.push_back(wiring.operand(part.node, 0, entry));
  // Each window lies whole among the entries, so one shift maps its index there.
  std::vector<double> shifts;
  for (const std::uint32_t position : part.positions) {
    index.push_back(wiring.operand(part.node, 1, position));
    const auto [first, last] = wiring.window({part.node, position});
    const auto rank = std::ranges::lower_bound(entries, first) - entries.begin();
    shifts.push_back(first == last ? kNaN : static_cast<double>(rank - first));
  }
  const Expr shift = constant(shifts);
  return gather((*this)(table),
                uniform_value(shift) == 0.0 ? (*this)(index) : (*this)(index) + shift);
}

Extract::Extract(const joint::Formula& formula, std::span<const std::uint32_t> places)
    : routine_({&formula.theta, 1}, formula.outputs, Routine::Batching::Single, true),
      places_(places.begin(), places.end()),
      row_(places.size()) {}

Extract Extract::of(const joint::Formula& whole) {
  const auto [formula, places] = narrowed(whole);
  return {formula, places};
}

std::pair<joint::Formula, Indices> narrowed(const joint::Formula& whole) {
  const Wiring wiring(whole.tape());
  Elements wanted;
  for (const NodeId root : whole.roots())
    std::ranges::copy(wiring.views().sources(root), std::back_inserter(wanted));
  const Cone cone(wiring, wanted);
  const Slice slice(cone);
  joint::Formula formula{slice.row(), {}};
  for (const Expr& output : whole.outputs) {
    formula.outputs.push_back(output.is_concrete() ? output
                                                   : slice(wiring.views().sources(output.node())));
  }
  return {std::move(formula), Indices(cone.places().begin(), cone.places().end())};
}

}  // namespace worldfork::moves

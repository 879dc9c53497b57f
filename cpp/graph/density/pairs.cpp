// Dot products of rows that indices pick from two tables, as in `(u[i] * v[j]).sum(axis=1)`. The
// rows are read where they are, so nothing as long as all of them together is ever stored.
#include <array>
#include <optional>

#include "graph/density/passes.hpp"
#include "graph/density/rows.hpp"
#include "graph/intrinsics.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

/// Shorter rows would be mostly padding.
constexpr std::size_t kShortestRow = 4;

/// An array as the distinct rows that it is made of.
struct Table {
  Expr source;
  Indices entries;  ///< Positions in `source`, row after row.
  Indices picks;    ///< Which of those rows each row of the array is.

  Table(const Expr& x, std::size_t rows) {
    const auto gather = as_known_gather(x);
    const auto classes =
        gather ? classes_of(std::array{from_indices(gather->index)}, rows) : std::nullopt;
    if (!classes) {
      source = x;
      entries = positions(0, x.size());
      picks = positions(0, rows);
      return;
    }
    source = gather->source;
    picks = classes->of_row;
    const std::size_t width = x.size() / rows;
    for (const std::uint32_t row : classes->first_rows) {
      for (std::size_t k = 0; k < width; ++k) entries.push_back(gather->index[row * width + k]);
    }
  }

  /// The distinct rows, each filled with zeros to `padded` elements.
  Expr widened(std::size_t width, std::size_t padded) const {
    Indices index(entries.size() / width * padded, source.size());
    for (std::size_t i = 0; i < entries.size(); ++i)
      index[i / width * padded + i % width] = entries[i];
    return take(join(std::array<Expr, 2>{source, 0.0}), index);
  }
};

/// The product whose operands node `id` takes the dot products of, row by row.
std::optional<NodeId> row_products(const Tape& tape, NodeId id,
                                   std::span<const std::uint32_t> uses) {
  const Node& node = tape[id];
  if (node.op == Op::MatMul && node.dims[0] == 1 && node.dims[2] == 1) return id;
  if (node.op != Op::Sum) return {};
  const NodeId terms = tape.operands(id)[0];
  return tape[terms].op == Op::Multiply && uses[terms] == 1 ? std::optional(terms) : std::nullopt;
}

}  // namespace

Formula pair_rows(const Formula& formula) {
  const std::shared_ptr<Tape>& tape = formula.tape();
  const std::vector<std::uint32_t> uses = use_counts(*tape, formula.roots());
  Copier copy(tape);
  bool found = false;
  for (NodeId id = 0; id < uses.size(); ++id) {
    const std::size_t rows = (*tape)[id].size;
    const auto product =
        uses[id] > 0 && rows >= kManyRows ? row_products(*tape, id, uses) : std::nullopt;
    if (!product) continue;
    const std::vector<Expr> x = operands_of(tape, *product);
    const std::size_t width = x[0].size() / rows;
    if (width < kShortestRow || x[1].size() != x[0].size()) continue;
    const Table left(x[0], rows), right(x[1], rows);
    if (left.entries.size() + right.entries.size() == 2 * x[0].size()) continue;
    const std::size_t padded = (width + Pairs::kUnit - 1) / Pairs::kUnit * Pairs::kUnit;
    const std::array tables{left.widened(width, padded), right.widened(width, padded)};
    copy.replace(id, call(std::make_shared<RowDots>(Pairs{left.picks, right.picks, padded}), tables,
                          shape_of(rows)));
    found = true;
  }
  return found ? formula.copied(copy) : formula;
}

}  // namespace worldfork::joint

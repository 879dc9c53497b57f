#include "graph/moves/rows.hpp"

#include <utility>

#include "graph/flat.hpp"
#include "worldfork/dist/categorical.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::moves {
namespace {

using namespace flat;

std::vector<Expr> operands(const Expr& x) { return operands_of(x.tape(), x.node()); }

/// The first column of a concrete matrix whose rows each rise by `step`.
std::optional<Expr> first_column(const Expr& x, std::size_t width, double step) {
  if (!x.is_concrete() || x.size() % width != 0) return {};
  const std::span<const double> elements = x.array().elements();
  for (std::size_t i = 1; i < elements.size(); ++i) {
    if (i % width != 0 && elements[i] != elements[i - 1] + step) return {};
  }
  return take(x, positions(0, x.size() / width, width));
}

/// `x` over `width`, if it is multiples of that, or an index times those.
std::optional<Expr> in_rows(const Expr& x, double width) {
  if (x.is_concrete())
    return uniform_value(mod(x, width)) == 0.0 ? std::optional(x / width) : std::nullopt;
  if (op_of(x) != Op::Multiply) return {};
  const std::vector<Expr> factors = operands(x);
  const std::optional<Expr> stride =
      factors[1].is_concrete() ? in_rows(factors[1], width) : std::nullopt;
  return stride ? std::optional(times(factors[0], *stride)) : std::nullopt;
}

/// For each row of an index, the row of a table that it spells out.
std::optional<Expr> rows_of(const Expr& index, std::size_t width) {
  const auto columns = static_cast<double>(width);
  const bool shifted = op_of(index) == Op::Add;
  const std::optional<Expr> origins = first_column(shifted ? operands(index)[0] : index, width, 1);
  std::optional<Expr> fixed = origins ? in_rows(*origins, columns) : std::nullopt;
  if (!fixed || !shifted) return fixed;

  const Expr offsets = operands(index)[1];
  std::optional<Expr> moving;
  if (offsets.size() == 1) {
    moving = in_rows(offsets, columns);
  } else if (op_of(offsets) == Op::Gather) {
    const std::optional<Expr> which = first_column(operands(offsets)[1], width, 0);
    const std::optional<Expr> each = which ? in_rows(operands(offsets)[0], columns) : std::nullopt;
    if (each) moving = gather(*each, *which);
  }
  return moving ? std::optional(plus(*fixed, *moving)) : std::nullopt;
}

}  // namespace

std::optional<Expr> terms_by_row(const Site& site) {
  const auto& family = site.law.family();
  if (family != categorical_family() && family != categorical_logits_family()) return {};
  const Expr& weights = site.law.parameters()[0];
  const std::int64_t width = weights.shape()[-1];
  if (weights.is_concrete() || weights.size() == 0 || weights.shape().rank() == 1) return {};

  std::optional<NodeId> source;
  std::vector<Expr> pieces =
      op_of(weights) == Op::Concat ? operands(weights) : std::vector{weights};
  for (Expr& piece : pieces) {
    if (op_of(piece) != Op::Gather) return {};
    const NodeId table = piece.tape()->operands(piece.node())[0];
    const std::optional<Expr> rows = rows_of(operands(piece)[1], width);
    if (!rows || std::exchange(source, table).value_or(table) != table) return {};
    piece = *rows;
  }
  const Expr table = value_of(weights.tape(), *source);
  if (table.size() % width != 0 || table.size() > weights.size()) return {};

  const Law all(family,
                {table.reshaped({static_cast<std::int64_t>(table.size()) / width, 1, width})});
  const Expr terms = where(all.valid(), all.log_prob(Array::range(width)), kNaN);
  const Expr& x = site.value;
  const Expr inside = x >= 0 && x < width && x == floor(x);
  const Expr rows = join(pieces).reshaped(site.law.batch_shape());
  return where(inside, gather(terms, rows * width + where(inside, x, 0)), -kInfinity);
}

}  // namespace worldfork::moves

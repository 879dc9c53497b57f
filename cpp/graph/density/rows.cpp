#include "graph/density/rows.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "worldfork/expr/arrays.hpp"
#include "worldfork/random/key.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

/// How many operations are followed down from an array in search of its data.
constexpr std::size_t kMostOperations = 256;
constexpr std::size_t kMostAddends = 16;

/// X B[:, k], if `x` is X B and `rows` are its column k.
std::optional<Expr> column_of_product(const Expr& x, const Indices& rows) {
  const auto product = as_data_matrix_product(x);
  if (!product || rows.empty()) return {};
  const auto& [data, weights] = *product;
  const std::size_t width = weights.shape()[1];
  if (rows[0] >= width || rows != positions(rows[0], data.shape()[0], width)) return {};
  return flatten(matmul(data, slice(weights, rows[0], rows[0] + 1)));
}

/// The sum of columns, if `rows` are a column of `x` and `x` sums a short axis.
std::optional<Expr> column_of_sum(const Expr& x, const Indices& rows) {
  if (op_of(x) != Op::Sum || rows.size() < kManyRows) return {};
  const std::size_t width = (*x.tape())[x.node()].dims[0], stride = x.size() / rows.size();
  if (width == 0 || width > kMostAddends || stride < 2 ||
      rows != positions(rows[0], rows.size(), stride))
    return {};
  const Expr addends = operands_of(x.tape(), x.node())[0];
  Expr total = 0.0;
  for (std::size_t k = 0; k < width; ++k) {
    total = plus(total, joint::take_rows(
                            addends, positions(rows[0] * width + k, rows.size(), stride * width)));
  }
  return total;
}

Expr take_rows(const Expr& x, const Indices& rows, std::unordered_map<NodeId, Expr>& done) {
  if (x.is_concrete() || x.size() == 1) return take(x, rows);
  if (const auto found = done.find(x.node()); found != done.end()) return found->second;
  done[x.node()] = 0.0;

  Expr result;
  if (is_elementwise(op_of(x)) && done.size() < kMostOperations) {
    std::vector<Expr> operands = operands_of(x.tape(), x.node());
    std::vector<const Expr*> pointers;
    pointers.reserve(operands.size());
    for (Expr& operand : operands) pointers.push_back(&(operand = take_rows(operand, rows, done)));
    result = flatten(elementwise(op_of(x), pointers));
  } else if (const auto product = as_data_product(x)) {
    const auto columns = static_cast<std::int64_t>(product->vector.size());
    Array matrix = Array::uninitialised({static_cast<std::int64_t>(rows.size()), columns});
    for (double* entry = matrix.fill_span().data(); const std::uint32_t row : rows) {
      for (std::int64_t k = 0; k < columns; ++k) *entry++ = product->at(row, k);
    }
    result = flatten(matmul(matrix, product->vector.reshaped({columns})));
  } else if (const auto column = column_of_product(x, rows)) {
    result = *column;
  } else if (const auto total = column_of_sum(x, rows)) {
    result = *total;
  } else {
    result = take(x, rows);
  }
  return done[x.node()] = result;
}

/// Adds the data that the rows of `x` depend on. False if they can differ in any other way.
bool find_data(const Expr& x, std::vector<Expr>& columns, std::unordered_set<NodeId>& seen) {
  if (x.size() == 1) return true;
  if (x.is_concrete()) {
    columns.push_back(x);
    return true;
  }
  if (!seen.insert(x.node()).second) return true;
  if (const auto product = as_data_product(x)) {
    const Expr matrix = product->matrix;
    const Shape stored{static_cast<std::int64_t>(product->vector.size()),
                       static_cast<std::int64_t>(x.size())};
    columns.push_back(product->column_stride == 1 ? matrix : transpose(matrix.reshaped(stored)));
    return true;
  }
  const std::vector<Expr> operands = operands_of(x.tape(), x.node());
  if (op_of(x) == Op::Gather) return find_data(operands[1], columns, seen);
  return is_elementwise(op_of(x)) && seen.size() < kMostOperations &&
         std::ranges::all_of(
             operands, [&](const Expr& operand) { return find_data(operand, columns, seen); });
}

/// If each row had a twin on average, a sample of 10 √rows would hold about 50 pairs of twins.
template <class Hash>
bool seem_distinct(std::size_t rows, const Hash& hash) {
  constexpr std::size_t kFewestRows = 10'000, kFewPairs = 10;
  if (rows < kFewestRows) return false;
  std::vector<std::pair<std::uint64_t, std::size_t>> sample(
      static_cast<std::size_t>(10 * std::sqrt(rows)));
  for (std::uint64_t k = 0; k < sample.size(); ++k) {
    const std::size_t row = random_bits<std::uint64_t>(rows, k) % rows;
    sample[k] = {hash(row), row};
  }
  std::ranges::sort(sample);
  std::size_t pairs = 0;
  for (std::size_t k = 1; k < sample.size(); ++k)
    pairs += sample[k].first == sample[k - 1].first && sample[k] != sample[k - 1] ? 1 : 0;
  return pairs < kFewPairs;
}

}  // namespace

std::optional<DataProduct> as_data_product(const Expr& x) {
  if (op_of(x) != Op::MatMul) return {};
  const Dims dims = (*x.tape())[x.node()].dims;
  const std::size_t m = dims[0], k = dims[1], n = dims[2];
  const std::vector<Expr> operands = operands_of(x.tape(), x.node());
  if (k == 0) return {};
  if (operands[0].is_concrete() && x.size() == m && n == 1)
    return DataProduct{operands[0].array(), operands[1], k, 1};
  if (operands[1].is_concrete() && x.size() == n && m == 1)
    return DataProduct{operands[1].array(), operands[0], 1, n};
  return {};
}

std::optional<std::pair<Expr, Expr>> as_data_matrix_product(const Expr& x) {
  if (op_of(x) != Op::MatMul) return {};
  const auto [m, k, n] = (*x.tape())[x.node()].dims;
  const std::vector<Expr> operands = operands_of(x.tape(), x.node());
  if (!operands[0].is_concrete() || x.size() != static_cast<std::size_t>(m) * n) return {};
  return std::pair(operands[0].reshaped({m, k}), operands[1].reshaped({k, n}));
}

std::optional<KnownGather> as_known_gather(const Expr& x) {
  if (op_of(x) != Op::Gather) return {};
  const std::vector<Expr> operands = operands_of(x.tape(), x.node());
  if (!operands[1].is_concrete()) return {};
  const auto index = operands[1].array().elements();
  if (!are_positions(index, operands[0].size())) return {};
  return KnownGather{operands[0], to_indices(index)};
}

Expr take_rows(const Expr& x, const Indices& rows) {
  std::unordered_map<NodeId, Expr> done;
  return take_rows(x, rows, done);
}

std::optional<Classes> classes_of(std::span<const Expr> columns, std::size_t rows) {
  std::vector<std::pair<const double*, std::size_t>> data;  // each with its entries in a row
  for (const Expr& column : columns) {
    if (column.size() >= rows) data.emplace_back(column.array().data(), column.size() / rows);
  }
  const auto same = [&](std::size_t a, std::size_t b) {
    return std::ranges::all_of(data, [&](const auto& column) {
      const auto [entries, width] = column;
      return std::equal(entries + a * width, entries + (a + 1) * width, entries + b * width);
    });
  };

  const auto hash = [&](std::size_t row) {
    std::uint64_t mixed = 0;
    for (const auto& [entries, width] : data) {
      for (std::size_t k = 0; k < width; ++k)
        mixed = random_bits(std::bit_cast<std::uint64_t>(entries[row * width + k]), mixed + 1);
    }
    return mixed;
  };
  if (seem_distinct(rows, hash)) return {};

  constexpr std::uint32_t kEmpty = ~std::uint32_t{0};
  Indices table(std::bit_ceil(rows + 2), kEmpty);
  Classes classes{Indices(rows), {}};
  for (std::size_t row = 0; row < rows; ++row) {
    std::uint64_t at = hash(row) & (table.size() - 1);
    while (table[at] != kEmpty && !same(classes.first_rows[table[at]], row))
      at = (at + 1) & (table.size() - 1);
    if (table[at] == kEmpty) {
      table[at] = classes.first_rows.size();
      classes.first_rows.push_back(row);
      if (2 * classes.first_rows.size() > rows) return {};
    }
    classes.of_row[row] = table[at];
  }
  return classes;
}

std::optional<Classes> duplicate_rows(const Expr& x) {
  std::vector<Expr> columns;
  std::unordered_set<NodeId> seen;
  if (x.size() < kManyRows || !find_data(x, columns, seen)) return {};
  return classes_of(columns, x.size());
}

}  // namespace worldfork::joint

// An array of terms seen as rows of data.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include "graph/flat.hpp"

namespace worldfork::joint {

/// Shorter arrays are not worth reducing.
inline constexpr std::size_t kManyRows = 32;

/// `vector` times a matrix of data with a row for each element of the result.
struct DataProduct {
  Array matrix;
  Expr vector;
  std::size_t row_stride;
  std::size_t column_stride;

  double at(std::size_t row, std::size_t column) const {
    return matrix[row * row_stride + column * column_stride];
  }
};
std::optional<DataProduct> as_data_product(const Expr& x);

/// A matrix of data times one that depends on θ, each in its own shape.
std::optional<std::pair<Expr, Expr>> as_data_matrix_product(const Expr& x);

/// `source[index]`, where the positions are known and valid.
struct KnownGather {
  Expr source;
  flat::Indices index;
};
std::optional<KnownGather> as_known_gather(const Expr& x);

/// Some rows of `x`, computed from those rows of the data alone.
Expr take_rows(const Expr& x, const flat::Indices& rows);

/// Sets of rows that are alike.
struct Classes {
  flat::Indices of_row;
  flat::Indices first_rows;
};
/// The rows that agree in every column, unless there are more than half as many sets as rows.
std::optional<Classes> classes_of(std::span<const Expr> columns, std::size_t rows);
/// The same, for the rows of `x` that are equal at every θ because their data are.
std::optional<Classes> duplicate_rows(const Expr& x);

}  // namespace worldfork::joint

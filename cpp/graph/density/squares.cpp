// Gaussian likelihoods from sufficient statistics.
//
// Rows that agree in their sparse terms form a group. The sum of squares is that of the groups'
// means, plus that of the rows about them. The latter has only dense terms, X b + c, and equals
// |R (b, 1)|² for the triangular factor R of (X, c). Unlike XᵀX, R loses no digits to a poor fit
// or to collinear columns.
//
// Where the coefficients of sparse terms differ within a group, as with a slope for each group,
// Givens rotations leave it one row for each of those terms, and rows with only dense terms.
#include <Eigen/QR>
#include <algorithm>
#include <utility>

#include "graph/density/linear.hpp"
#include "graph/density/rows.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::joint {
namespace {

using namespace flat;

double entry(const Array& column, std::size_t row) { return column[column.size() == 1 ? 0 : row]; }

Expr as_constant(const Eigen::VectorXd& x) {
  return constant({x.data(), static_cast<std::size_t>(x.size())});
}

/// The R of the matrix whose entries `fill(row, column)` gives, a block of rows at a time.
template <class Fill>
Eigen::MatrixXd triangular_factor(Eigen::Index rows, Eigen::Index columns, const Fill& fill) {
  const Eigen::Index block = std::max<Eigen::Index>(1024, 4 * columns);
  Eigen::MatrixXd factor = Eigen::MatrixXd::Zero(columns, columns);
  Eigen::MatrixXd stacked;
  for (Eigen::Index first = 0; first < rows; first += block) {
    stacked.resize(columns + std::min(block, rows - first), columns);
    stacked.topRows(columns) = factor;
    for (Eigen::Index k = 0; k < columns; ++k) {
      for (Eigen::Index i = columns; i < stacked.rows(); ++i)
        stacked(i, k) = fill(first + i - columns, k);
    }
    const Eigen::HouseholderQR<Eigen::Ref<Eigen::MatrixXd>> in_place(stacked);
    factor = stacked.topRows(columns).triangularView<Eigen::Upper>();
  }
  return factor;
}

/// The groups, once each sparse term reads only the distinct rows of its value.
std::optional<Classes> find_groups(Linear& linear) {
  std::vector<Expr> keys;
  for (Linear::Term& term : linear.sparse) {
    if (const auto duplicates = duplicate_rows(term.value)) {
      term.value =
          spread(take_rows(term.value, duplicates->first_rows), duplicates->first_rows.size());
      for (std::uint32_t& position : term.index) position = duplicates->of_row[position];
    }
    keys.push_back(from_indices(term.index));
    keys.push_back(term.coefficient);
  }
  return classes_of(keys, linear.rows);
}

Expr squared_length(const Linear& linear) {
  const Expr x = linear.value();
  return sum(x * x);
}

/// The dense terms of `linear` and its offset, with the columns of `matrix` for their data.
Linear with_columns(const Linear& linear, const Eigen::MatrixXd& matrix) {
  const Eigen::Index last = matrix.cols() - 1;
  Linear result{static_cast<std::size_t>(matrix.rows()), as_constant(matrix.col(last)), {}, {}};
  for (Eigen::Index k = 0; k < last; ++k) {
    if (!matrix.col(k).isZero(0))
      result.dense.push_back({as_constant(matrix.col(k)), linear.dense[k].value, {}});
  }
  return result;
}

/// `columns` are the data of the dense terms and the offset, and `roots` those of the weights.
std::optional<Expr> by_rotations(const Linear& linear, std::vector<Array> columns,
                                 const Array& roots) {
  std::vector<Expr> keys;
  for (const Linear::Term& term : linear.sparse) {
    columns.insert(columns.begin() + std::ssize(keys), term.coefficient.array());
    keys.push_back(from_indices(term.index));
  }
  auto groups = classes_of(keys, linear.rows);
  if (!groups || 2 * keys.size() * groups->first_rows.size() > linear.rows) return {};
  const Eigen::Index terms = std::ssize(keys), all = std::ssize(columns), width = all - terms;
  const Eigen::Index count = std::ssize(groups->first_rows), rows = std::ssize(groups->of_row);

  Eigen::MatrixXd kept = Eigen::MatrixXd::Zero(all, count * terms), rest(width, rows);
  Eigen::VectorXd row(all);
  for (Eigen::Index i = 0; i < rows; ++i) {
    for (Eigen::Index k = 0; k < all; ++k) row[k] = entry(roots, i) * entry(columns[k], i);
    for (Eigen::Index j = 0; j < terms; ++j) {
      double* upper = &kept(0, groups->of_row[i] * terms + j);
      if (row[j] == 0) continue;
      const double length = std::hypot(upper[j], row[j]);
      const double cosine = upper[j] / length, sine = row[j] / length;
      for (Eigen::Index k = j; k < all; ++k)
        row[k] =
            cosine * row[k] - sine * std::exchange(upper[k], cosine * upper[k] + sine * row[k]);
    }
    rest.col(i) = row.tail(width);
  }
  const Eigen::MatrixXd factor =
      triangular_factor(rows, width, [&](Eigen::Index i, Eigen::Index k) { return rest(k, i); });
  if (!factor.allFinite() || !kept.allFinite()) return {};

  // In the order of the values that they read.
  Indices& firsts = groups->first_rows;
  std::ranges::stable_sort(firsts, {}, [&](std::uint32_t i) { return linear.sparse[0].index[i]; });
  Expr total = squared_length(with_columns(linear, factor));
  Eigen::MatrixXd level(count, all);
  for (Eigen::Index j = 0; j < terms; ++j) {
    for (Eigen::Index g = 0; g < count; ++g)
      level.row(g) = kept.col(groups->of_row[firsts[g]] * terms + j);
    Linear part = with_columns(linear, level.rightCols(width));
    for (Eigen::Index k = j; k < terms; ++k) {
      Indices index;
      for (const std::uint32_t i : firsts) index.push_back(linear.sparse[k].index[i]);
      part.sparse.push_back({as_constant(level.col(k)), linear.sparse[k].value, std::move(index)});
    }
    total += squared_length(part);
  }
  return total;
}

}  // namespace

std::optional<Expr> sum_of_squares(const Expr& x, const Expr& weights) {
  if (x.size() < kManyRows) return {};
  Linear linear = Linear::of(x);
  const auto width = static_cast<Eigen::Index>(linear.dense.size() + 1);
  const auto rows = static_cast<Eigen::Index>(linear.rows);
  if (2 * width > rows) return {};
  const auto groups = find_groups(linear);

  std::vector<Array> columns;
  columns.reserve(width);
  for (const Linear::Term& term : linear.dense) columns.push_back(term.coefficient.array());
  columns.push_back(linear.offset.array());
  const Array roots = sqrt(weights).array();
  if (!groups) return by_rotations(linear, std::move(columns), roots);

  const Indices& group = groups->of_row;
  const auto count = static_cast<Eigen::Index>(groups->first_rows.size());
  Eigen::VectorXd masses = Eigen::VectorXd::Zero(count);
  Eigen::MatrixXd means = Eigen::MatrixXd::Zero(count, width);
  // A running mean is exact for a column that is constant in its group.
  for (Eigen::Index i = 0; i < rows && !linear.sparse.empty(); ++i) {
    const double weight = entry(weights.array(), i);
    const double share = weight / (masses[group[i]] += weight);
    for (Eigen::Index k = 0; k < width; ++k)
      means(group[i], k) += share * (entry(columns[k], i) - means(group[i], k));
  }
  const Eigen::MatrixXd factor =
      triangular_factor(rows, width, [&](Eigen::Index i, Eigen::Index k) {
        return entry(roots, i) * (entry(columns[k], i) - means(group[i], k));
      });
  if (!factor.allFinite() || !means.allFinite()) return {};

  Expr about_means = squared_length(with_columns(linear, factor));
  if (linear.sparse.empty()) return about_means;

  const Eigen::VectorXd scales = masses.cwiseSqrt();
  Linear between = with_columns(linear, scales.asDiagonal() * means);
  for (const Linear::Term& term : linear.sparse) {
    Indices index;
    for (const std::uint32_t row : groups->first_rows) index.push_back(term.index[row]);
    between.sparse.push_back({as_constant(scales) * take(term.coefficient, groups->first_rows),
                              term.value, std::move(index)});
  }
  return about_means + squared_length(between);
}

}  // namespace worldfork::joint

// The correlations are shrunk by an amount that vanishes quickly as the points outnumber the
// dimensions: a thin ridge keeps its shape, and points in a subspace still give full rank.
#include "infer/tempering/ellipsoid.hpp"

#include <algorithm>
#include <cmath>

#include "worldfork/expr/arrays.hpp"

namespace worldfork::tempering {
namespace {

constexpr std::size_t kLargestCheap = 50, kLargestDense = 400;
constexpr double kUnexplained = 0.85;
constexpr double kLeastShrinkage = 1e-11;
/// A spread below this share of the mean is rounding.
constexpr double kRounding = 1e-14;

}  // namespace

Ellipsoid::Ellipsoid(std::size_t dimension)
    : mean_(dimension),
      sd_(dimension, 1),
      factor_(sd_),
      transposed_(sd_),
      inverse_transposed_(sd_) {}

Ellipsoid::Ellipsoid(std::span<const double> theta, std::span<const double> weights,
                     const Ellipsoid& earlier)
    : Ellipsoid(earlier) {
  const std::size_t d = mean_.size();
  double total = 0, squares = 0;
  for (const double weight : weights) total += weight;
  std::vector<double> rows, shares;
  rows.reserve(theta.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!(weights[i] > 0)) continue;
    for (const double x : theta.subspan(i * d, d)) rows.push_back(x);
    shares.push_back(weights[i] / total);
    squares += shares.back() * shares.back();
  }
  if (shares.size() < 2) return;

  kernels_->combine(shares.data(), rows.data(), shares.size(), d, Filled::All, mean_.data());
  std::vector<double> variances(d);
  for (std::size_t i = 0; i < shares.size(); ++i) {
    for (std::size_t j = 0; j < d; ++j) {
      const double x = rows[i * d + j] -= mean_[j];
      variances[j] += shares[i] * x * x;
    }
  }
  for (std::size_t j = 0; j < d; ++j) {
    const double sd = std::sqrt(variances[j] / (1 - squares));
    if (sd > kRounding * std::abs(mean_[j]) && sd < kInfinity) sd_[j] = sd;
  }
  dense_ = false;
  factor_ = transposed_ = Array(sd_);
  inverse_transposed_ = (1.0 / Expr(factor_)).array();
  if (d > 1 && d <= kLargestDense && 1 / squares > 2 * static_cast<double>(d))
    fit_correlation(rows, shares, 1 / squares);
}

double Ellipsoid::log_volume() const {
  const std::size_t d = mean_.size();
  double total = 0;
  for (std::size_t j = 0; j < d; ++j) total += std::log(factor_[dense_ ? j * d + j : j]);
  return total;
}

void Ellipsoid::fit_correlation(std::span<const double> centred, std::span<const double> weights,
                                double effective_size) {
  const std::size_t d = mean_.size();
  const auto side = static_cast<std::int64_t>(d);
  const double ratio = static_cast<double>(d) / effective_size;
  const double shrinkage = kLeastShrinkage + 4 * std::pow(ratio, 4);
  Array covariance = Array::uninitialised({side, side});
  Array identity = Array::full({side, side}, 0);
  std::vector<double> column(weights.size());
  for (std::size_t j = 0; j < d; ++j) {
    for (std::size_t i = 0; i < weights.size(); ++i) column[i] = weights[i] * centred[i * d + j];
    const std::span<double> row = covariance.fill_span().subspan(j * d, d);
    kernels_->combine(column.data(), centred.data(), weights.size(), d, Filled::All, row.data());
    row[j] = std::max(row[j] * (1 + shrinkage), row[j] < sd_[j] * sd_[j] / 4 ? sd_[j] * sd_[j] : 0);
    identity.fill_span()[j * d + j] = 1;
  }
  const Expr lower = cholesky(covariance);
  if (!all(abs(lower) < kInfinity)) return;
  // Where products cost much, correlations must explain more of some variance than chance would.
  const Expr unexplained = diagonal(lower) * diagonal(lower) / diagonal(covariance);
  const Expr by_chance = 1.0 - Expr(Array::range(d)) / effective_size;
  if (d > kLargestCheap && static_cast<bool>(all(unexplained > kUnexplained * by_chance))) return;
  dense_ = true;
  factor_ = lower.array();
  transposed_ = transpose(lower).array();
  inverse_transposed_ = transpose(solve_lower(lower, identity)).array();
}

}  // namespace worldfork::tempering

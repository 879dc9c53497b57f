// Correlations from draws and gradients. The Σ that solves Σ Cov(∇) Σ = Cov(θ) brings the target
// closest to a standard normal in Fisher divergence, as in nutpie. For a Gaussian it is exact from
// any d + 1 points, stationary or not.
//
// Unlike nutpie, only the older two thirds of the draws choose the directions. The newest third
// then measures the variance along each, so that a direction found by chance comes out ordinary.
#include "infer/hamiltonian/spectrum.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <algorithm>
#include <cmath>

namespace worldfork::hamiltonian {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Eigensolver = Eigen::SelfAdjointEigenSolver<Matrix>;

std::size_t training_draws(std::size_t draws) { return draws - draws / 3; }

// One column for each of `count` rows from `first`, less their mean.
Matrix centred(const Rows& rows, std::size_t first, std::size_t count, std::size_t dimension) {
  Matrix columns(dimension, count);
  for (std::size_t k = 0; k < count; ++k) {
    std::copy_n(rows[first + k], dimension, columns.col(static_cast<Index>(k)).data());
  }
  const Eigen::VectorXd mean = columns.rowwise().mean();
  columns.colwise() -= mean;
  return columns;
}

Matrix product(const Matrix& a, const Matrix& b) { return a * b; }

Matrix covariance(const Matrix& columns, double ridge) {
  Matrix result = product(columns, columns.transpose()) / static_cast<double>(columns.cols() - 1);
  result.diagonal().array() += ridge * result.diagonal().mean();
  return result;
}

// The eigenvectors of Σ = L⁻ᵀ (Lᵀ Cov(θ) L)^½ L⁻¹, where L Lᵀ = Cov(∇).
std::optional<Matrix> fisher_directions(const Matrix& positions, const Matrix& gradients) {
  const double ridge = positions.cols() > 2 * positions.rows() ? 1e-12 : 1e-6;
  const Eigen::LLT<Matrix> cholesky(covariance(gradients, ridge));
  if (cholesky.info() != Eigen::Success) return {};
  const Matrix lower = cholesky.matrixL();
  const Eigensolver inner(product(lower.transpose(), product(covariance(positions, ridge), lower)));
  if (inner.info() != Eigen::Success) return {};
  Matrix factor =
      inner.eigenvectors() * inner.eigenvalues().cwiseMax(0).cwiseSqrt().cwiseSqrt().asDiagonal();
  cholesky.matrixU().solveInPlace(factor);
  const Eigensolver outer(product(factor, factor.transpose()));
  if (outer.info() != Eigen::Success) return {};
  return outer.eigenvectors();
}

// With few draws, the same within the span of the draws and gradients.
std::optional<Matrix> directions_in_span(const Matrix& positions, const Matrix& gradients) {
  const Index span = 2 * positions.cols();
  if (span >= positions.rows()) return fisher_directions(positions, gradients);
  Matrix both(positions.rows(), span);
  both << positions, gradients;
  Matrix basis = Matrix::Identity(both.rows(), span);
  basis.applyOnTheLeft(Eigen::HouseholderQR<Matrix>(both).householderQ());
  const Matrix projected = product(basis.transpose(), both);
  const auto directions =
      fisher_directions(projected.leftCols(span / 2), projected.rightCols(span / 2));
  if (!directions) return {};
  return product(basis, *directions);
}

Rows to_rows(const Matrix& columns) {
  Rows rows(columns.cols(), columns.rows());
  for (Index k = 0; k < columns.cols(); ++k) {
    std::copy_n(columns.col(k).data(), columns.rows(), rows[k]);
  }
  return rows;
}

bool usable(double variance) { return std::isnormal(variance) && variance > 0; }

}  // namespace

double fisher_spectrum_cost(std::size_t draws, std::size_t dimension) {
  const auto n = static_cast<double>(draws);
  const auto d = static_cast<double>(dimension);
  const auto m = static_cast<double>(std::min(dimension, 2 * training_draws(draws)));
  return 1500 + m * m * (70 + m) + n * d * (4 + 0.2 * m) + (m < d ? 0.6 * d * m * m : 0);
}

std::optional<Spectrum> fisher_spectrum(const Sample& sample, std::size_t dimension) {
  const std::size_t training = training_draws(sample.positions.count());
  const std::size_t held_out = sample.positions.count() - training;
  const auto directions = directions_in_span(centred(sample.positions, 0, training, dimension),
                                             centred(sample.gradients, 0, training, dimension));
  if (!directions) return {};

  const Matrix positions = centred(sample.positions, training, held_out, dimension);
  const Matrix gradients = centred(sample.gradients, training, held_out, dimension);
  const Matrix x = product(directions->transpose(), positions);
  const Matrix g = product(directions->transpose(), gradients);
  Spectrum spectrum{to_rows(*directions), {}};
  std::vector<double> errors;  // of the log variances
  for (Index k = 0; k < x.rows(); ++k) {
    const double spread = x.row(k).norm();
    const double stiffness = g.row(k).norm();
    const double correlation = x.row(k).dot(g.row(k)) / (spread * stiffness);
    spectrum.variances.push_back(spread / stiffness);
    errors.push_back(std::sqrt(std::max(0.0, 1 - correlation * correlation) /
                               static_cast<double>(held_out - 3)));
  }
  if (!std::ranges::all_of(spectrum.variances, usable)) return {};

  if (x.rows() < positions.rows()) {
    spectrum.bulk =
        (positions - product(*directions, x)).norm() / (gradients - product(*directions, g)).norm();
  } else {
    std::vector<double> sorted = spectrum.variances;
    std::ranges::sort(sorted);
    spectrum.bulk = std::sqrt(sorted[sorted.size() / 2] * sorted[(sorted.size() - 1) / 2]);
  }
  if (!usable(spectrum.bulk)) return {};

  // Each variance moves a standard error towards the bulk.
  for (std::size_t k = 0; k < errors.size(); ++k) {
    const double slack = std::exp(errors[k]);
    double& variance = spectrum.variances[k];
    variance = std::clamp(spectrum.bulk, variance / slack, variance * slack);
  }
  return spectrum;
}

std::optional<Spectrum> covariance_spectrum(const Sample& sample, std::span<const double> scale) {
  const std::size_t draws = sample.positions.count();
  const auto n = static_cast<double>(draws);
  Matrix shrunk = covariance(centred(sample.positions, 0, draws, scale.size()), 0) * (n / (n + 5));
  for (Index i = 0; i < shrunk.rows(); ++i) shrunk(i, i) += 0.005 / (n + 5) / (scale[i] * scale[i]);
  const Eigensolver solver(shrunk);
  const Eigen::VectorXd& variances = solver.eigenvalues();
  if (solver.info() != Eigen::Success || !std::ranges::all_of(variances, usable)) return {};
  return Spectrum{to_rows(solver.eigenvectors()), {variances.begin(), variances.end()}};
}

}  // namespace worldfork::hamiltonian

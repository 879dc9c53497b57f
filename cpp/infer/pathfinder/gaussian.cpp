#include "infer/pathfinder/gaussian.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace worldfork::pathfinder {
namespace {

/// x += factor a (b · x).
void reflect(Vector& x, double factor, const Vector& a, const Vector& b) {
  const double length = factor * dot(b, x);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] += length * a[i];
}

void rescale(Vector& x, const Vector& by) {
  for (std::size_t i = 0; i < x.size(); ++i) x[i] *= by[i];
}

}  // namespace

Gaussian::Gaussian(const Point& at, const Vector& diagonal, const std::deque<Pair>& pairs) {
  for (const double variance : diagonal) {
    scale_.push_back(std::sqrt(variance));
    inverse_scale_.push_back(1 / scale_.back());
    log_norm_ -= 0.5 * std::log(2 * std::numbers::pi * variance);
  }
  for (const Pair& pair : pairs) update(pair);
  step_ = at.gradient;
  for (std::size_t k = factors_.size(); k-- > 0;) reflect(step_, -1, factors_[k].q, factors_[k].s);
  rescale(step_, diagonal);
  for (const Factor& factor : factors_) reflect(step_, -1, factor.s, factor.q);
  mean_ = at.position;
  for (std::size_t i = 0; i < mean_.size(); ++i) mean_[i] += step_[i];
}

Row Gaussian::draw(Vector& tile) const {
  const Row log_density = score(tile);
  kernels_->rescale(tile.data(), mean_.size(), scale_.data());
  for (const Factor& factor : factors_) {
    kernels_->reflect(tile.data(), mean_.size(), -1, factor.s.data(), factor.q.data());
  }
  kernels_->shift(tile.data(), mean_.size(), 1, mean_.data());
  return log_density;
}

void Gaussian::pull_back(Vector& tile) const {
  for (std::size_t k = factors_.size(); k-- > 0;) {
    kernels_->reflect(tile.data(), mean_.size(), -1, factors_[k].q.data(), factors_[k].s.data());
  }
  kernels_->rescale(tile.data(), mean_.size(), scale_.data());
}

Gaussian Gaussian::moved(const Slope& slope, double rate) const {
  Gaussian next = *this;
  Vector shift = slope.mean;
  for (std::size_t i = 0; i < shift.size(); ++i) {
    const double precision = std::max(1 - rate * slope.log_scale[i], 0.5);
    shift[i] *= rate * scale_[i] / std::max(precision, 1.0);
    next.scale_[i] /= std::sqrt(precision);
    next.inverse_scale_[i] = 1 / next.scale_[i];
    next.log_norm_ += 0.5 * std::log(precision);
  }
  for (const Factor& factor : factors_) reflect(shift, -1, factor.s, factor.q);
  for (std::size_t i = 0; i < shift.size(); ++i) next.mean_[i] += shift[i];
  return next;
}

Row Gaussian::log_density(Vector tile) const {
  kernels_->shift(tile.data(), mean_.size(), -1, mean_.data());
  for (std::size_t k = factors_.size(); k-- > 0;) {
    const auto& [s, q, determinant] = factors_[k];
    kernels_->reflect(tile.data(), mean_.size(), 1 / determinant, s.data(), q.data());
  }
  kernels_->rescale(tile.data(), mean_.size(), inverse_scale_.data());
  return score(tile);
}

void Gaussian::update(const Pair& pair) {
  Vector q = pair.s;
  for (std::size_t k = factors_.size(); k-- > 0;) {
    reflect(q, 1 / factors_[k].determinant, factors_[k].s, factors_[k].q);
  }
  rescale(q, inverse_scale_);
  const double length = dot(q, q), curvature = dot(pair.s, pair.y);
  rescale(q, inverse_scale_);
  for (const Factor& factor : factors_) reflect(q, 1 / factor.determinant, factor.q, factor.s);
  const double determinant = std::sqrt(length / curvature);
  if (!std::isnormal(determinant)) return;
  for (std::size_t i = 0; i < q.size(); ++i) q[i] = (pair.y[i] - q[i] / determinant) / curvature;
  factors_.push_back({pair.s, std::move(q), determinant});
  log_norm_ -= std::log(determinant);
}

Row Gaussian::score(const Vector& white) const {
  Row result;
  kernels_->squares(white.data(), mean_.size(), result.data());
  for (double& x : result) x = log_norm_ - 0.5 * x;
  return result;
}

}  // namespace worldfork::pathfinder

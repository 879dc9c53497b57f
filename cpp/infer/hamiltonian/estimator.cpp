#include "infer/hamiltonian/estimator.hpp"

#include <algorithm>
#include <cmath>

namespace worldfork::hamiltonian {

void Moments::add(const double* x) {
  const double share = 1 / (count_ += 1);
  for (std::size_t i = 0; i < mean_.size(); ++i) {
    const double deviation = x[i] - mean_[i];
    mean_[i] += deviation * share;
    squares_[i] += deviation * (1 - share) * deviation;
  }
}

void Moments::merge(const Moments& other) {
  const double share = other.count_ / (count_ + other.count_);
  for (std::size_t i = 0; i < mean_.size(); ++i) {
    const double deviation = other.mean_[i] - mean_[i];
    mean_[i] += deviation * share;
    squares_[i] += other.squares_[i] + deviation * deviation * count_ * share;
  }
  count_ += other.count_;
}

void ScaleEstimator::cut(std::size_t begin) {
  stretches_.push_back({begin, Moments(dimension_), Moments(dimension_)});
}

void ScaleEstimator::forget(std::size_t begin) {
  while (stretches_.front().begin < begin) stretches_.pop_front();
}

void ScaleEstimator::add(const double* position, const double* gradient) {
  stretches_.back().positions.add(position);
  stretches_.back().gradients.add(gradient);
}

ScaleEstimator::Stretch ScaleEstimator::whole() const {
  Stretch all = stretches_.front();
  for (std::size_t k = 1; k < stretches_.size(); ++k) {
    all.positions.merge(stretches_[k].positions);
    all.gradients.merge(stretches_[k].gradients);
  }
  return all;
}

void ScaleEstimator::fisher_scale(std::span<double> scale) const {
  // On a straight slope the gradient hardly varies; a little of its mean keeps the scale in bounds.
  constexpr double kSlopeShare = 1e-4;
  const Stretch all = whole();
  for (std::size_t i = 0; i < dimension_; ++i) {
    const double slope = all.gradients.mean(i);
    const double ratio =
        all.positions.variance(i) / (all.gradients.variance(i) + kSlopeShare * slope * slope);
    if (std::isnormal(ratio)) scale[i] = std::sqrt(std::sqrt(ratio));
  }
}

void ScaleEstimator::variance_scale(std::span<double> scale) const {
  const Moments positions = whole().positions;
  const double n = positions.count();
  for (std::size_t i = 0; i < dimension_; ++i) {
    const double variance = (n * positions.variance(i) + 0.005) / (n + 5);
    if (std::isnormal(variance)) scale[i] = std::sqrt(variance);
  }
}

void History::add(const double* position, const double* gradient) {
  if (capacity() == 0) return;
  std::copy_n(position, dimension_, ring_.positions[next_]);
  std::copy_n(gradient, dimension_, ring_.gradients[next_]);
  if (++next_ == capacity()) next_ = 0;
}

Sample History::thinned(std::size_t count, std::size_t length,
                        std::span<const double> scale) const {
  Sample sample{{count, dimension_}, {count, dimension_}};
  for (std::size_t k = 0; k < count; ++k) {
    const std::size_t age = (count - 1 - k) * length / count;
    const std::size_t row = (next_ + capacity() - 1 - age) % capacity();
    for (std::size_t i = 0; i < dimension_; ++i) {
      sample.positions[k][i] = ring_.positions[row][i] / scale[i];
      sample.gradients[k][i] = ring_.gradients[row][i] * scale[i];
    }
  }
  return sample;
}

}  // namespace worldfork::hamiltonian

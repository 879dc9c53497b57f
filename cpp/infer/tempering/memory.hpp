#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "infer/tempering/loop.hpp"

namespace worldfork::tempering {

/// How well some particles remember where they stood: the correlations, then and now, of their
/// features and of weights like those that the next stage will give them. The log likelihoods
/// themselves would be ruled by the worst particles, which are about to die.
class Memory {
 public:
  /// Of the particles from `first` on. They have forgotten once each correlation is about `level`.
  Memory(const Particles& particles, std::size_t first, double level)
      : particles_(particles),
        first_(first),
        rows_(particles.log_likelihoods().size() - first),
        level_(level + (1 - level) / std::sqrt(static_cast<double>(rows_) + 3)),
        first_weights_(likelihoods().begin(), likelihoods().end()),
        features_(features().begin(), features().end()) {
    const auto middle = first_weights_.begin() + static_cast<std::ptrdiff_t>(rows_ / 2);
    std::ranges::nth_element(first_weights_, middle);
    median_ = *middle;
    double excess = 0;
    for (const double likelihood : first_weights_) excess += std::max(0.0, likelihood - median_);
    step_ = kTilt / (excess / static_cast<double>(rows_) + kLeastExcess);
    weigh(first_weights_);
  }

  /// After each round: whether another is worth taking. Particles in separate modes never forget
  /// which they are in, so a correlation that has stopped falling asks for none.
  bool is_fading() {
    weigh(weights_);
    history_.push_back({correlation(first_weights_, weights_), correlation(features_, features())});
    const auto fades = [&](double Correlations::* which) {
      const double now = history_.back().*which;
      return now > level_ && (history_.size() <= kPatience ||
                              history_[history_.size() - 1 - kPatience].*which - now > kLeastFall);
    };
    return fades(&Correlations::likelihood) || fades(&Correlations::features);
  }
  double of_likelihood() const { return history_.back().likelihood; }

 private:
  static constexpr std::size_t kPatience = 4;
  static constexpr double kLeastFall = 0.02;
  /// A column that varies by less than this share of its size does so by rounding.
  static constexpr double kRounding = 1e-13;
  /// Gives a Gaussian ℓ half its effective size.
  static constexpr double kTilt = 1.0 / 3;
  static constexpr double kLeastExcess = 1e-3, kLargestLogWeight = 3;
  struct Correlations {
    double likelihood, features;
  };

  std::span<const double> likelihoods() const {
    return particles_.log_likelihoods().subspan(first_);
  }
  std::span<const double> features() const {
    const std::span<const double> all = particles_.features();
    return all.subspan(all.size() / (first_ + rows_) * first_);
  }

  void weigh(std::vector<double>& weights) const {
    weights.resize(rows_);
    std::ranges::transform(likelihoods(), weights.begin(), [&](double likelihood) {
      return std::exp(std::min(step_ * (likelihood - median_), kLargestLogWeight));
    });
  }

  /// The largest over the columns, as one less the mean squared jump over twice the variance.
  double correlation(std::span<const double> then, std::span<const double> now) const {
    const std::size_t width = then.size() / rows_;
    const auto rows = static_cast<double>(rows_);
    double largest = 0;
    for (std::size_t j = 0; j < width; ++j) {
      double sum = 0, squares = 0, jumps = 0;
      for (std::size_t i = j; i < then.size(); i += width) {
        const double a = then[i] - then[j], b = now[i] - then[j];
        sum += a + b;
        squares += a * a + b * b;
        jumps += (a - b) * (a - b);
      }
      const double spread = squares - sum * sum / (2 * rows);
      if (std::sqrt(spread / rows) > kRounding * (1 + std::abs(then[j])))
        largest = std::max(largest, 1 - jumps / spread);
    }
    return largest;
  }

  const Particles& particles_;
  std::size_t first_, rows_;
  double level_, median_ = 0, step_ = 0;
  std::vector<double> first_weights_, weights_, features_;
  std::vector<Correlations> history_;
};

}  // namespace worldfork::tempering

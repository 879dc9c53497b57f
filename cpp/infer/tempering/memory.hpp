#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "infer/tempering/loop.hpp"

namespace worldfork::tempering {

/// How well some particles remember where they stood: the correlations of their log likelihoods and
/// their features, then and now.
class Memory {
 public:
  /// Of the particles from `first` on. They have forgotten once each correlation is about `level`.
  Memory(const Particles& particles, std::size_t first, double level)
      : particles_(particles),
        first_(first),
        rows_(particles.log_likelihoods().size() - first),
        level_(level + (1 - level) / std::sqrt(static_cast<double>(rows_) + 3)),
        likelihoods_(likelihoods().begin(), likelihoods().end()),
        features_(features().begin(), features().end()) {}

  /// After each round: whether another is worth taking. Particles in separate modes never forget
  /// which they are in, so a correlation that has stopped falling asks for none.
  bool is_fading() {
    history_.push_back({correlation(likelihoods_, likelihoods()), correlation(features_, features())});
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
  double level_;
  std::vector<double> likelihoods_, features_;
  std::vector<Correlations> history_;
};

}  // namespace worldfork::tempering

// Tuning the step size, by algorithms 4 and 5 of Hoffman and Gelman (2014) with Stan's constants.
#pragma once

#include <cmath>

namespace worldfork::hamiltonian {

/// Doubles or halves a step size until the acceptance of a single step crosses 0.8.
class StepSearch {
 public:
  explicit StepSearch(double step_size = 1) : step_size_(step_size) {}

  double step_size() const { return step_size_; }
  int trials() const { return trials_; }

  /// Takes the acceptance of one step of `step_size()`, and returns whether the search is over.
  bool observe(double acceptance) {
    const bool grow = acceptance > 0.8;
    if (trials_++ == 0) growing_ = grow;
    if (grow != growing_) return true;
    step_size_ *= grow ? 2 : 0.5;
    return false;
  }

 private:
  double step_size_;
  int trials_ = 0;
  bool growing_ = false;
};

/// Drives the mean acceptance to a target.
class DualAveraging {
 public:
  DualAveraging(double step_size, double target)
      : target_(target), centre_(std::log(10 * step_size)), log_mean_(std::log(step_size)) {}

  /// Returns the step size to try next.
  double observe(double acceptance) {
    count_ += 1;
    shortfall_ += (target_ - acceptance - shortfall_) / (count_ + kOffset);
    const double root = std::sqrt(count_);
    const double log_step = centre_ - shortfall_ * root / kShrinkage;
    log_mean_ += (log_step - log_mean_) / (root * std::sqrt(root));  // the exponent is 3/4
    return std::exp(log_step);
  }
  void retarget(double target) { target_ = target; }
  double count() const { return count_; }
  double average() const { return std::exp(log_mean_); }

 private:
  static constexpr double kOffset = 10;
  static constexpr double kShrinkage = 0.05;

  double target_;
  double centre_;
  double log_mean_;
  double shortfall_ = 0;
  double count_ = 0;
};

}  // namespace worldfork::hamiltonian

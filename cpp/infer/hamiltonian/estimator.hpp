// What warm-up remembers of its draws and gradients, and the scales that follow from them.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "infer/hamiltonian/rows.hpp"

namespace worldfork::hamiltonian {

/// The means and variances of vectors, coordinate by coordinate (Welford 1962).
class Moments {
 public:
  explicit Moments(std::size_t dimension) : mean_(dimension), squares_(dimension) {}

  void add(const double* x);
  void merge(const Moments& other);
  double count() const { return count_; }
  double mean(std::size_t i) const { return mean_[i]; }
  double variance(std::size_t i) const { return squares_[i] / (count_ - 1); }

 private:
  double count_ = 0;
  std::vector<double> mean_;
  std::vector<double> squares_;
};

/// The moments of draws and gradients over a window that slides from cut to cut.
class ScaleEstimator {
 public:
  explicit ScaleEstimator(std::size_t dimension) : dimension_(dimension) {}

  /// Ends the current stretch of draws; the next has index `begin`.
  void cut(std::size_t begin);
  /// Drops the stretches before index `begin`.
  void forget(std::size_t begin);
  void add(const double* position, const double* gradient);

  /// Sets each squared scale to √(Var θ / Var ∇), which minimises the Fisher divergence from a
  /// standard normal. A coordinate about which the window says nothing keeps its scale.
  void fisher_scale(std::span<double> scale) const;
  /// Sets each squared scale to Stan's regularised Var θ.
  void variance_scale(std::span<double> scale) const;
  Moments positions() const { return whole().positions; }

 private:
  struct Stretch {
    std::size_t begin;
    Moments positions;
    Moments gradients;
  };
  Stretch whole() const;

  std::size_t dimension_;
  std::deque<Stretch> stretches_;
};

/// Draws and their gradients, oldest first.
struct Sample {
  Rows positions;
  Rows gradients;
};

/// The latest draws and gradients.
class History {
 public:
  History(std::size_t capacity, std::size_t dimension)
      : dimension_(dimension), ring_{{capacity, dimension}, {capacity, dimension}} {}

  std::size_t capacity() const { return ring_.positions.count(); }
  void add(const double* position, const double* gradient);
  /// `count` draws spread evenly over the latest `length`, in coordinates divided by `scale`.
  Sample thinned(std::size_t count, std::size_t length, std::span<const double> scale) const;

 private:
  std::size_t dimension_;
  std::size_t next_ = 0;
  Sample ring_;
};

}  // namespace worldfork::hamiltonian

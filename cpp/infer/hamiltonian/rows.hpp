#pragma once

#include <cstddef>
#include <vector>

#include "infer/hamiltonian/trajectory.hpp"

namespace worldfork::hamiltonian {

/// Vectors of one length, aligned and padded for the kernels. They start as zeros.
class Rows {
 public:
  Rows() = default;
  Rows(std::size_t count, std::size_t length)
      : count_(count),
        lines_per_row_((length + kPadding - 1) / kPadding),
        lines_(count * lines_per_row_) {}

  std::size_t count() const { return count_; }
  std::size_t stride() const { return lines_per_row_ * kPadding; }
  double* operator[](std::size_t row) {
    return reinterpret_cast<double*>(lines_.data() + row * lines_per_row_);
  }
  const double* operator[](std::size_t row) const {
    return reinterpret_cast<const double*>(lines_.data() + row * lines_per_row_);
  }

 private:
  struct alignas(kPadding * sizeof(double)) Line {
    double elements[kPadding];
  };

  std::size_t count_ = 0;
  std::size_t lines_per_row_ = 0;
  std::vector<Line> lines_;
};

}  // namespace worldfork::hamiltonian

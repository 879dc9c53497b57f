#pragma once

#include <span>
#include <vector>

#include "infer/weights_kernels.hpp"
#include "worldfork/core/executor.hpp"

namespace worldfork {

/// `WeightKernels::exponentiate` on threads. Many lanes are summed block by block, so that the
/// rounding does not depend on the threads.
class Exponentiator {
 public:
  WeightSums operator()(std::span<const double> log_weights, std::span<double> weights,
                        Executor* executor);

 private:
  std::vector<WeightSums> blocks_;
};

}  // namespace worldfork

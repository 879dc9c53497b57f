#pragma once

#include <span>
#include <string>
#include <string_view>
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

/// Adds a warning if the `least` effective size of many particles is that of a few lucky runs.
void warn_if_few_effective(std::vector<std::string>& warnings, double least, std::size_t particles,
                           std::string_view cure);

}  // namespace worldfork

// How the retained runs of IPMCMC change nodes (Rainforth et al. 2016).
#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "infer/weights_kernels.hpp"
#include "worldfork/trace/chance.hpp"

namespace worldfork::particle {

/// The runs begin in the first nodes. Each in turn moves to a node that no other holds, in
/// proportion to its evidence.
inline std::vector<std::size_t> choose_nodes(std::span<const double> log_evidences,
                                             std::size_t runs, Chance& chance) {
  std::vector<std::size_t> held(runs);
  std::iota(held.begin(), held.end(), 0);
  std::vector<double> weights(log_evidences.size());
  for (std::size_t& node : held) {
    std::vector<double> open(log_evidences.begin(), log_evidences.end());
    for (const std::size_t other : held) {
      if (other != node) open[other] = -kInfinity;
    }
    weight_kernels().exponentiate(open.data(), weights.data(), open.size());
    node = chance.pick(weights);
  }
  return held;
}

}  // namespace worldfork::particle

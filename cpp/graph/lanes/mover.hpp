// Markov moves on lanes that carry all their latents.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/lanes/runner.hpp"

namespace worldfork::moves {
class NetWalker;
}

namespace worldfork::lanes {

/// Takes one lane at a time through a walker, and then computes again what the lane carries.
class Mover {
 public:
  Mover(std::shared_ptr<Plans> plans, const Launch& launch);
  ~Mover();

  /// As `Population::revise`, on the lanes that are `chosen`.
  void revise(const Plan& plan, std::span<Cohort> cohorts, const Revision& revision,
              const std::vector<bool>& chosen);
  /// As `Population::paths`, with a column of the cohort's own lanes for each site.
  void paths(const Plan& plan, Cohort& cohort, Sink& sink);

 private:
  moves::NetWalker& walker(const Policy* policy);
  void move(const Plan& plan, Cohort& cohort, const Revision& revision,
            const std::vector<bool>& chosen);

  std::shared_ptr<Plans> plans_;
  Launch launch_;
  std::unique_ptr<moves::NetWalker> walker_;
};

}  // namespace worldfork::lanes

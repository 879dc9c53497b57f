#include "worldfork/trace/simulation.hpp"

#include "worldfork/trace/policy.hpp"

namespace worldfork {

Expr Simulation::visit(Site site) {
  if (site.law) check_parameters(site);
  if (site.kind != SiteKind::Sample) return site.value;
  site.proposal = {};  // with no weight to correct it, a guide would change the law
  return decide(site, nullptr, {}, 1.0, Noise(rng_), false).value;
}

}  // namespace worldfork

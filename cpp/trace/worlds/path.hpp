// A run as a Markov move sees it: every site, and a point to go back to before each latent.
#pragma once

#include <any>
#include <memory>
#include <vector>

#include "trace/worlds/run.hpp"
#include "worldfork/trace/walker.hpp"

namespace worldfork::worlds {

/// An independent region that no other encloses.
struct Region {
  World start;
  std::size_t sites = 0;  ///< Before it.
};

/// Where a site stands in its run.
struct Whereabouts {
  std::size_t barriers = 0;
  std::shared_ptr<const Region> region;  ///< Null outside one.
  std::size_t key = 0;
  std::size_t depth = 0;  ///< Of regions inside one another.
};

struct Visit {
  Place* place = nullptr;
  SiteKind kind = SiteKind::Sample;
  Array value;
  double log_prior = 0;
  double log_likelihood = 0;  ///< Untempered.
  Whereabouts at;
  /// The world as it waited at a latent, and null at any other site.
  std::shared_ptr<World> point;

  LatentId id() const { return place->number; }
  const Site& site() const { return *point->site; }
};

/// How many random words and effects a world has had, after this many sites.
inline std::size_t noise_of(const World& world, std::size_t sites) {
  return world.words + world.cursor.tally.events - sites;
}

/// The state in which a run ended or paused.
struct Ending {
  Whereabouts at;
  std::size_t noise = 0;
  std::size_t writes = 0;
  std::unique_ptr<Run> run;
};

struct Path {
  std::vector<Visit> visits;
  Ending end;
};

}  // namespace worldfork::worlds

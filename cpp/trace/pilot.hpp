// Finds a model that never ends, in the time of one plain run and in no memory. An engine would
// take that time for each particle, and keep every site.
#pragma once

#include <optional>
#include <string>

#include "worldfork/core/monitor.hpp"
#include "worldfork/trace/simulation.hpp"

namespace worldfork {

/// A run of this many sites is worth the check.
inline constexpr std::size_t kLongRun = 200'000;

/// Simulates one run, up to `limit` sites. It concludes nothing from a run that loses its weight,
/// or has more than `gap` sites for each barrier.
class Pilot {
 public:
  Pilot(std::size_t limit, std::size_t gap) : limit_(limit), gap_(gap) {}

  /// The site's value, or nothing if the run is to end.
  std::optional<Expr> pass(Site site);
  /// Fails if the run has passed the limit.
  void conclude() const;

  Simulation simulation{Key{}};

 private:
  std::size_t limit_;
  std::size_t gap_;
  std::size_t sites_ = 0;
  std::size_t barriers_ = 0;
  std::string beyond_limit_;
};

/// Pilots a C++ program. An effect or an error ends the run, with no conclusion.
void refuse_endless(const Program& program, const Limits& limits, Monitor& monitor);

}  // namespace worldfork

// Light loops over many lanes. All of them cut the lanes alike, so that each thread finds its own
// in its cache.
#pragma once

#include <algorithm>

#include "worldfork/core/executor.hpp"

namespace worldfork {

constexpr std::size_t kBlockLanes = 2048;
constexpr std::size_t kLineLanes = 64;  ///< Fewer would have threads write to the same cache lines.

constexpr std::size_t blocks_of(std::size_t lanes) {
  return (lanes + kBlockLanes - 1) / kBlockLanes;
}

/// For a loop of about a nanosecond a lane.
inline std::size_t workers_for_lanes(const Executor* executor, std::size_t lanes) {
  return workers_for(executor, lanes);
}

/// Calls `body(block, first, count)` for each block of `kBlockLanes`, whatever the threads.
template <class Body>
void for_each_block(Executor* executor, std::size_t lanes, const Body& body) {
  for_each_part(executor, workers_for_lanes(executor, lanes), blocks_of(lanes),
                [&](std::size_t block, std::size_t /*worker*/) {
                  const std::size_t first = block * kBlockLanes;
                  body(block, first, std::min(kBlockLanes, lanes - first));
                });
}

/// Calls `body(first, count)` on ranges that cover the lanes: on one thread, a single range. The
/// loop takes about `cost` nanoseconds a lane.
template <class Body>
void for_each_range(Executor* executor, std::size_t lanes, const Body& body, std::size_t cost = 1) {
  const std::size_t workers = workers_for_lanes(executor, lanes * cost);
  if (workers == 1) return body(std::size_t{0}, lanes);
  const std::size_t size = std::max<std::size_t>(kBlockLanes / cost / kLineLanes, 1) * kLineLanes;
  for_each_part(executor, workers, (lanes + size - 1) / size,
                [&](std::size_t part, std::size_t /*worker*/) {
                  body(part * size, std::min(size, lanes - part * size));
                });
}

}  // namespace worldfork

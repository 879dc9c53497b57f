#pragma once

#include <cstddef>
#include <cstdint>

#include "worldfork/trace/site.hpp"

namespace worldfork {

/// Stands in a graph for the bounds check of a latent index. It is a factor that the model did not
/// write, of log weight 0 where every `index` is in range and NaN elsewhere.
Site guard_site(const Expr& index, std::int64_t extent, Location location);
/// A recorded loop gives up after this many turns.
inline constexpr std::size_t kMostTurns = 10'000'000;
/// The guard of a recorded loop, whose `fault` is 0 or NaN.
Site loop_guard_site(const Expr& fault, Location location);
bool is_guard(const Site& site);
bool is_loop_guard(const Site& site);
/// Throws the error of a guard that does not hold.
[[noreturn]] void fail_guard(const Site& site);

}  // namespace worldfork

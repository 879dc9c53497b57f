#pragma once

#include <cstdint>

#include "worldfork/trace/site.hpp"

namespace worldfork {

/// Stands in a graph for the bounds check of a latent index. It is a factor that the model did not
/// write, of log weight 0 where every `index` is in range and NaN elsewhere.
Site guard_site(const Expr& index, std::int64_t extent, Location location);
bool is_guard(const Site& site);
/// Throws the error of a guard whose index is out of range.
[[noreturn]] void fail_guard(const Site& site);

}  // namespace worldfork

// Finds a model that never ends, in the time of one plain run and in no memory. An engine would
// take that time for each particle, and keep every site.
#pragma once

#include <cstddef>

#include "bindings/bindings.hpp"

namespace worldfork::bindings {

/// A run that passes this many sites at a stretch is worth the check.
inline constexpr std::size_t kLongRun = 200'000;

/// Simulates `model(*args)` once, and fails if that passes `limit` sites. It concludes nothing from
/// a run that raises, loses its weight, needs a world, or has more than `gap` sites for each
/// barrier.
void refuse_endless(nb::handle model, nb::handle args, std::size_t limit, std::size_t gap);

}  // namespace worldfork::bindings

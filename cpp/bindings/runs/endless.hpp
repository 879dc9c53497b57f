#pragma once

#include <cstddef>

#include "bindings/bindings.hpp"
#include "trace/pilot.hpp"

namespace worldfork::bindings {

/// How many sites a run may have before it is worth asking whether it ends: `kLongRun`, and a few
/// for each row of the model's data.
std::size_t long_run(nb::handle model, nb::handle args);

/// Runs `model(*args)` under a `Pilot`. If it raises or needs a world, there is no conclusion.
void refuse_endless(nb::handle model, nb::handle args, std::size_t limit, std::size_t gap);

}  // namespace worldfork::bindings

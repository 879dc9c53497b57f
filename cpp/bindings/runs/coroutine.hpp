// Runs of a Python model as coroutines of the worlds engine.
#pragma once

#include "bindings/bindings.hpp"
#include "worldfork/trace/program.hpp"

namespace worldfork::bindings {

/// Makes coroutines that call `model(*args)`, on fibers. Their results are `nb::object`s.
Spawn spawn_python(nb::object model, nb::tuple args, Runtime& runtime, const Limits& limits);

}  // namespace worldfork::bindings

// The parts of the extension module. Each binds one topic.
#pragma once

#include <nanobind/nanobind.h>

namespace worldfork::bindings {

namespace nb = nanobind;

void bind_errors(nb::module_& m);

}  // namespace worldfork::bindings

#pragma once

#include <any>

#include "bindings/bindings.hpp"

namespace worldfork::bindings {

/// What a run returned, whether its model is in Python or in C++. None if it did not finish.
nb::object from_result(const std::any& result);

void bind_exported(nb::module_& m);

}  // namespace worldfork::bindings

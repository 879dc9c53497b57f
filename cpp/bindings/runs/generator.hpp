#pragma once

#include <cstdint>
#include <functional>

#include "bindings/bindings.hpp"

namespace worldfork::bindings {

/// A `numpy.random.Generator` that takes each word from `source` and keeps none. NumPy may call
/// `source` without the interpreter lock, and it must not throw.
nb::object make_generator(std::function<std::uint64_t()> source);

}  // namespace worldfork::bindings

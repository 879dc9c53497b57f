#pragma once

#include "bindings/bindings.hpp"
#include "worldfork/dist/law.hpp"

namespace worldfork::bindings {

/// The law of a `dist.Distribution` or of a frozen SciPy distribution; a `TypeError` otherwise.
Law to_law(nb::handle distribution);
/// A `dist.Distribution` with this law, or None for the empty one.
nb::object from_law(const Law& law);

/// As Python values and distributions.
nb::list parameters_of(const Law& law);
nb::list parts_of(const Law& law);
/// From a `dist.Support`.
Support to_support(nb::handle support);

}  // namespace worldfork::bindings

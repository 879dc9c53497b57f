#pragma once

#include "bindings/bindings.hpp"
#include "worldfork/dist/law.hpp"

namespace worldfork::bindings {

/// The law of a `dist.Distribution` or of a frozen SciPy distribution; a `TypeError` otherwise.
Law to_law(nb::handle distribution);
/// The law that a built-in distribution holds, or null. It lives until its attribute is replaced.
const Law* held_law(nb::handle distribution);
/// An instance of `type`, a subclass of `dist.Native`.
nb::object distribution_of(nb::handle type, Law law);
/// A `dist.Distribution` with this law, or None for the empty one.
nb::object from_law(const Law& law);

/// As Python values and distributions.
nb::list parameters_of(const Law& law);
nb::list parts_of(const Law& law);
/// From a `dist.Support`.
Support to_support(nb::handle support);

void bind_constructors(nb::module_& m);

}  // namespace worldfork::bindings

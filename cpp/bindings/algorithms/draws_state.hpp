// Draws as plain Python values, for pickling. Paths stay a tree.
#pragma once

#include <nanobind/nanobind.h>

#include "worldfork/infer/draws.hpp"

namespace worldfork::bindings {

nanobind::tuple state_of(const Draws& draws);
Draws draws_from(nanobind::handle state);
/// The same runs, with the sites that `keep` takes.
Draws only(const Draws& draws, const Selector& keep);

}  // namespace worldfork::bindings

// `condition`, `fix` and `do`. They change a site before any interpreter hears of it, so every
// engine and algorithm sees an ordinary model.
#pragma once

#include <optional>

#include "bindings/runs/run.hpp"
#include "worldfork/trace/values.hpp"

namespace worldfork::bindings {

/// A mapping from names to data.
Values to_values(nb::handle mapping);

/// Visits `site` as the run's alterations have it. Returns the value that they give it, or nothing
/// if they leave it alone, and then it has not been visited.
std::optional<Expr> visit_altered(Run& run, const Site& site);

}  // namespace worldfork::bindings

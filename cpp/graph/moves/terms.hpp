#pragma once

#include "graph/density/passes.hpp"
#include "worldfork/trace/site.hpp"

namespace worldfork::moves {

/// Numbers whose sum is the site's log density, and NaN where a parameter is invalid. A law gives
/// one for each event. A factor gives its addends, so that each depends on as little as it can.
Expr terms_of_site(const Site& site);

/// A triangular solve of many columns is one operation, in which each would seem to depend on all.
/// This makes it a product with the inverse, a row for each column.
joint::Formula by_columns(const joint::Formula& formula);

}  // namespace worldfork::moves

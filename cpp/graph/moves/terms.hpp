#pragma once

#include "worldfork/trace/site.hpp"

namespace worldfork::moves {

/// Numbers whose sum is the site's log density, and NaN where a parameter is invalid. A law gives
/// one for each event. A factor gives its addends, so that each depends on as little as it can.
Expr terms_of_site(const Site& site);

}  // namespace worldfork::moves

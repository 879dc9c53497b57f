#pragma once

#include "worldfork/trace/policy.hpp"

namespace worldfork::prediction {

/// At a sample, takes the given entries that are not NaN, and draws the others. Given a stack of
/// the value and of its log densities under another law, it also draws the events whose density
/// differs.
std::shared_ptr<const Decider> filler();
/// As that, and at an observation it keeps the datum. Reports each event's log density.
std::shared_ptr<const Decider> scorer();

/// A decision for `value`, with no weight.
Decision taken(Expr value);
/// From the site's own law.
Expr drawn(const Site& site, const Noise& noise);
/// Whether each entry is not NaN.
Expr is_known(const Expr& x);
/// For each entry of `value`, whether its event's log density is no longer `before`.
Expr has_new_density(const Site& site, const Expr& value, const Expr& before);
/// One number for each event of the site, repeated over its entries.
Expr over_entries(Expr by_event, const Site& site);

}  // namespace worldfork::prediction

#pragma once

#include "worldfork/trace/policy.hpp"

namespace worldfork::prediction {

/// At a sample, takes the given entries that are not NaN, and draws the others. Given a stack of
/// the value and of its log densities under another law, it also draws the events whose density
/// differs.
std::shared_ptr<const Decider> filler();
/// As that, and at an observation it keeps the datum. Reports each event's log density.
std::shared_ptr<const Decider> scorer();

}  // namespace worldfork::prediction

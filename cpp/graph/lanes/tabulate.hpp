#pragma once

#include <optional>

#include "graph/lanes/tables.hpp"
#include "graph/simplify.hpp"

namespace worldfork::lanes {

/// Replaces costly functions of one small whole number, such as the row of a transition matrix that
/// a state picks, by look-ups in tables of their values. The tables' ranges then settle the tests
/// on those values. It gives nothing if there is no such function.
std::optional<Simplified> tabulate(const Simplified& source, Tables& tables);

}  // namespace worldfork::lanes

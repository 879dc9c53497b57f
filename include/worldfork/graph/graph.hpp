#pragma once

#include <memory>
#include <vector>

#include "worldfork/trace/site.hpp"

namespace worldfork {

/// One run of a model on symbolic values. Each sample's `value` is an input of the tape. Draws and
/// densities are not on the tape: an engine derives those it needs from the sites.
struct Graph {
  std::shared_ptr<Tape> tape;
  std::vector<Site> sites;    ///< In the order they were reached.
  std::vector<Expr> returns;  ///< The numbers and arrays in the return value.
};

}  // namespace worldfork

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worldfork/graph/recorder.hpp"

namespace worldfork {

/// One turn of a loop with scalar state, as it was recorded.
struct Turn {
  std::size_t first_site;   ///< How many sites the recorder had before it.
  std::vector<Expr> state;  ///< Placeholders.
  std::vector<Expr> next;
  Expr again;  ///< Whether another turn follows.
};

/// The state after a loop that is entered where `enter` holds, as one operation that has a
/// gradient. A guard fails the runs in which it does not end, or an index in it is out of range.
/// Nothing if the turn has sites.
std::optional<std::vector<Expr>> record_loop(Recorder& recorder, const Expr& enter,
                                             std::span<const Expr> initial, const Turn& turn,
                                             const Location& location);

}  // namespace worldfork

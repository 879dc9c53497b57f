#pragma once

#include <algorithm>

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// Whether two laws, and their parts in turn, are of one family and have parameters that `match`.
template <class Match>
bool alike(const Law& a, const Law& b, const Match& match) {
  return a.family() == b.family() && std::ranges::equal(a.parameters(), b.parameters(), match) &&
         std::ranges::equal(a.parts(), b.parts(),
                            [&](const Law& p, const Law& q) { return alike(p, q, match); });
}

}  // namespace worldfork

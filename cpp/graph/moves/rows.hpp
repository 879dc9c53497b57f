#pragma once

#include <optional>

#include "worldfork/trace/site.hpp"

namespace worldfork::moves {

/// The terms of a categorical site whose weights are rows of one table, as in
/// `Categorical(table[z])`. Each row is checked and normalised once, and a term is one lookup.
std::optional<Expr> terms_by_row(const Site& site);

}  // namespace worldfork::moves

// The single values to which a law gives positive probability. A probability and a density have no
// ratio, so a Markov move must not keep a value that passes from one to the other.
#pragma once

#include <vector>

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// Whether the law's `log_prob` at `x` is of a probability, not of a density.
Expr has_atom_at(const Law& law, const Expr& x);

/// The parameters that decide where those values are.
std::vector<Expr> atom_parameters(const Law& law);

}  // namespace worldfork

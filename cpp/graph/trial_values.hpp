#pragma once

#include "worldfork/random/rng.hpp"
#include "worldfork/trace/site.hpp"

namespace worldfork {

/// How the values of a run that checks a graph are spread.
enum class Spread {
  Tame,   ///< Near zero or a bound, so that a vague prior overflows nothing.
  Wide,   ///< Three times the law's own scale, and uniform over whole numbers.
  Plain,  ///< As the law draws them.
};

/// A value in the support of a concrete sample, even if its law is improper. Where the parameters
/// are invalid, it is merely finite.
Array trial_value(const Site& site, Spread spread, Rng& rng);

}  // namespace worldfork

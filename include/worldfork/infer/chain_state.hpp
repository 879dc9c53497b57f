// Where a Markov chain stands after its warm-up, in the model's own terms.
#pragma once

#include <unordered_map>
#include <vector>

#include "worldfork/trace/density.hpp"

namespace worldfork {

/// What a chain has learnt, as plain numbers by name.
using Tuning = std::unordered_map<Address, std::vector<double>>;

/// Enough for the method that gave it to go on as if it had never stopped. Saved files hold it, so
/// docs/saving.md fixes what each method puts here.
struct ChainState {
  Key key;                       ///< Step `s` draws from its child `s`.
  std::size_t steps = 0;         ///< So far, warm-up included.
  std::vector<SiteValues> runs;  ///< The latents of each run that the chain holds.
  Tuning tuning;
};

/// The numbers of this name. It is a `Data` error unless there are `count`, and all are finite.
std::span<const double> saved_numbers(const Tuning& tuning, const Address& name, std::size_t count);

}  // namespace worldfork

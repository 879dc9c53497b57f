// Sets of events that are independent given everything else.
#pragma once

#include <map>
#include <vector>

#include "graph/moves/run.hpp"

namespace worldfork::moves {

/// Units, and the terms that depend on them. In any state each term depends on one unit at most,
/// its owner. Which one may hang on other latents, as for `y ~ Normal(mu[z], 1)`.
struct Colour {
  /// A unit's number, or else a lookup whose table has an owner for each entry.
  struct Owner {
    static constexpr std::uint32_t kLookup = ~std::uint32_t{0};
    std::uint32_t unit = 0;
    Element lookup{};
  };

  std::vector<Group::Unit> units;
  Indices places;  ///< In the state, unit after unit.
  Indices terms;   ///< Increasing.
  std::vector<Owner> owners;
  std::map<NodeId, std::vector<double>> tables;  ///< By lookup; -1 where no unit owns the entry.

  /// Appends what `by_unit` needs in its slice.
  void add_indices(const Wiring& wiring, Elements& wanted) const;
  /// For each unit, the sum of `values` over the terms it owns. `which` are positions in `terms`.
  Expr by_unit(const Slice& slice, const Indices& which, const Expr& values) const;
};

/// Divides all the events of some latents, which share their event shape, among few colours.
/// Nothing if those would together be too large to compile.
std::vector<Colour> colour(Run& run, std::span<const LatentId> ids);

/// Where each of `places`, which the cone has, lies in its row.
Indices ranks_of(std::span<const std::uint32_t> row, const Indices& places);

}  // namespace worldfork::moves

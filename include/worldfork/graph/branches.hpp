// The sites of a branch on a latent. Both arms are recorded, and then become one sequence.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worldfork/trace/site.hpp"

namespace worldfork {

/// The law that is `a` where `condition` holds and `b` elsewhere, if they differ only in numbers.
std::optional<Law> choose_law(const Expr& condition, const Law& a, const Law& b);
/// Whether one site can stand for these two, which have one address in two arms.
bool can_merge(const Site& a, const Site& b);

/// The sites of both arms, each arm in its own order. Sites that can merge do (samples if they have
/// one input), and the others get masks. The arms go side by side from barrier to barrier, so that
/// runs are compared after as many observations on either side. Nothing if samples that share their
/// inputs come in different orders.
std::optional<std::vector<Site>> join_arms(const Expr& condition, std::vector<Site> first,
                                           std::vector<Site> second);

/// The first sample that only some runs have, or null.
const Site* find_occasional(std::span<const Site> sites);

/// In `if a: observe` followed by `if not a: observe`, resampling in between would compare runs
/// that have been weighed with runs that are yet to be. Only the last such barrier is kept.
void defer_barriers(std::span<Site> sites);

}  // namespace worldfork

// Tape-to-tape optimisation, in time and memory linear in the tape.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/range.hpp"
#include "worldfork/expr/tape.hpp"

namespace worldfork {

struct Simplified {
  std::shared_ptr<Tape> tape;
  std::vector<NodeId> roots;  ///< Each as large as the root it stands for.
  std::vector<Range> ranges;  ///< Of the roots.
  std::vector<Range> node_ranges;
};

/// A tape that computes the same roots with less work: no dead code, constants folded, common
/// subexpressions merged, and the rules of graph/algebra.cpp applied. Every input keeps its number
/// and every noise node its stream. `inputs` gives what is known of the first inputs, by number.
///
/// Results agree up to rounding, the sign of zero and overflow along the way. Arithmetic is only
/// reordered on values that are `Range::continuous`.
Simplified simplify(const Tape& source, std::span<const NodeId> roots,
                    std::span<const Range> inputs = {});

/// Adds node `id` to `target` with new operands. Noise keeps its stream.
NodeId copy_node(const Tape& source, NodeId id, std::span<const NodeId> operands, Tape& target);

/// For each node, whether a root depends on it.
std::vector<bool> needed_nodes(const Tape& tape, std::span<const NodeId> roots);

}  // namespace worldfork

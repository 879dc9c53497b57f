// The passes that turn a model's log joint into a formula that is quick to differentiate. Each
// keeps the outputs' values up to rounding, and takes time and memory linear in the formula.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/flat.hpp"

namespace worldfork::joint {

/// Values that depend on one input, the vector θ, on a tape that can still grow.
struct Formula {
  Expr theta;
  std::vector<Expr> outputs;

  const std::shared_ptr<Tape>& tape() const { return theta.tape(); }
  /// The nodes of the outputs that are not concrete.
  std::vector<NodeId> roots() const;
  /// The formula as `copy`, whose source is this tape, makes it.
  Formula copied(flat::Copier& copy) const;
};

/// By graph/simplify.hpp, for a finite θ.
Formula simplified(const Formula& formula);

/// Makes one operation of each log-sum-exp that arrays.hpp recorded.
Formula fuse_log_sum_exps(const Formula& formula);
/// Turns long chains of additions into sums, and linear chains into recurrences.
Formula solve_chains(Formula formula);
/// Makes one array operation of each set of independent small ones that a loop recorded.
Formula pack(const Formula& formula);
/// Each output is a log density. Takes it apart into weighted sums and conditions, and gives each
/// sum its cheapest form. Where the density was -inf or NaN, it may become the other.
Formula reduce_terms(const Formula& formula);
/// Computes a long array with a short last axis as its columns, where it is read that way,
/// and a mixture of columns with one logarithm. Nothing if there is neither.
std::optional<Formula> split_columns(const Formula& formula);
/// Makes one matrix product of the terms of each long linear predictor.
Formula gather_predictors(const Formula& formula);
/// Makes one operation of the dot products of rows that are picked from tables.
Formula pair_rows(const Formula& formula);
/// Gives each call that `TakesNotes` its room, which pays only where a derivative follows.
Formula with_notes(const Formula& formula);

/// The passes that suit any values, and those for log densities.
Formula rerolled(const Formula& formula);
Formula optimised(Formula log_densities);

}  // namespace worldfork::joint

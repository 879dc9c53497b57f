#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "worldfork/expr/expr.hpp"

namespace worldfork::joint {

/// What must hold for a log density not to be -inf: valid parameters, and values in their supports.
/// They are kept as intervals on as few and as short arrays as will do.
class Conditions {
 public:
  explicit Conditions(std::shared_ptr<Tape> tape);

  /// Every element of `condition` must have this truth value.
  void require(const Expr& condition, bool truth);
  /// 0 where all hold, and otherwise -inf.
  Expr log_indicator();

 private:
  struct Interval {
    double low = -kInfinity;
    double high = kInfinity;
  };

  void require_comparison(const Expr& condition, bool truth);
  void bound(const Expr& x, Interval interval);
  /// Moves the interval onto the operands of `x`, if it can.
  bool pass_down(const Expr& x, Interval interval);

  std::shared_ptr<Tape> tape_;
  std::set<std::pair<NodeId, bool>> required_;
  std::map<NodeId, Interval> intervals_;
  /// For each node, whether it is arithmetic on θ and finite data, and so finite short of overflow.
  std::vector<bool> finite_;
  bool impossible_ = false;
};

}  // namespace worldfork::joint

#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "graph/moves/run.hpp"

namespace worldfork::moves {

/// The draws of one chain: its watched sites and its return value. A draw costs time in proportion
/// to those alone.
class DrawLog {
 public:
  DrawLog(const Run& run, const Selector& watch);

  /// Returns the bytes of all its draws.
  std::size_t add(const Run& run);
  /// As `Walker::write_back`. It empties the logs.
  static Returns write_back(std::span<DrawLog* const> chains, std::size_t draws, Sink& sink);

 private:
  std::vector<const Site*> sites_;  // the watched ones
  std::span<const Expr> returns_;
  // A draw has these places of the state, and then the computed values: the deterministic sites,
  // the masks of those in branches, and the returns.
  Indices places_;
  std::optional<Extract> computed_;
  std::size_t width_ = 0;
  std::size_t draws_per_page_ = 1;
  std::size_t draws_ = 0;
  std::deque<std::vector<double>> pages_;
};

}  // namespace worldfork::moves

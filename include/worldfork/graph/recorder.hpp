#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "worldfork/core/limits.hpp"
#include "worldfork/graph/graph.hpp"

namespace worldfork {

/// Bounds on every element of a value.
struct Interval {
  double low = -kInfinity;
  double high = kInfinity;
};

/// Runs a model on symbolic values and keeps its sites. Destroying it closes its tape, so that a
/// value that outlives the recording cannot be used.
class Recorder final : public Interpreter {
 public:
  explicit Recorder(const Limits& limits = {});
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() override { close(); }

  Expr visit(Site site) override;
  /// Visits a sample whose value is `input`, which a site taken by `take_sites` had.
  Expr revisit(const Site& site, const Expr& input);
  /// A symbolic index into an axis, with negative ones counted from the end. Unless it is known to
  /// be in range, a guard makes a run where it is not fail at `location`.
  Expr position(const Expr& index, std::int64_t extent, const Location& location);
  /// What can be told of whole numbers from the supports of the samples.
  Interval bounds(const Expr& value) const;

  const std::shared_ptr<Tape>& tape() const { return graph_.tape; }
  const std::vector<Site>& sites() const { return graph_.sites; }
  /// Removes the sites from `first` on, and returns them.
  std::vector<Site> take_sites(std::size_t first);

  /// Ends the recording. A refusal that the model caught is thrown again here.
  Graph finish(std::vector<Expr> returns);
  /// Ends the recording, and discards it.
  void close();

 private:
  Interval bounds(NodeId node, int depth) const;
  void check_usable(const Site& site);
  Site& keep(const Site& site);

  Limits limits_;
  Graph graph_;
  std::unordered_set<Address> addresses_;
  std::unordered_map<NodeId, Interval> supports_;
};

}  // namespace worldfork

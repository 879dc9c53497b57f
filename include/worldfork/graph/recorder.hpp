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

  /// The sites that follow are reached only where the scalar `condition` holds, those after
  /// `begin_else` only where it does not, and those after `end_branch` in either case.
  void begin_branch(const Expr& condition);
  void begin_else();
  void end_branch();
  bool in_branch() const { return !branches_.empty(); }
  /// Lets the next site have this address again. No run may reach both.
  void allow_again(const Address& address) { addresses_.erase(address); }

  const std::shared_ptr<Tape>& tape() const { return graph_.tape; }
  const std::vector<Site>& sites() const { return graph_.sites; }
  /// Removes the sites from `first` on, and returns them.
  std::vector<Site> take_sites(std::size_t first);

  /// Ends the recording. A refusal that the model caught is thrown again here.
  Graph finish(std::vector<Expr> returns);
  /// Ends the recording, and discards it.
  void close();

 private:
  /// Those of `("x", t)` are consecutive, so a long loop fills and frees the table in order.
  struct Hash {
    std::size_t operator()(const Address& address) const;
  };
  struct Branch {
    Expr condition;
    std::size_t first_site;
    std::vector<Site> first_arm;                            // once it has ended
    std::unordered_multimap<Address, std::size_t> samples;  // of it, that have no partner yet
  };

  Expr input_for(const Site& site);
  Interval bounds(NodeId node, int depth) const;
  void check_usable(const Site& site);
  Site& keep(const Site& site);

  Limits limits_;
  Graph graph_;
  std::vector<Branch> branches_;
  std::unordered_set<Address, Hash> addresses_;
  std::unordered_map<NodeId, Interval> supports_;
};

}  // namespace worldfork

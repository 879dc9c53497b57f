#pragma once

#include <string>
#include <vector>

#include "infer/particle/unwinding.hpp"

namespace worldfork::particle {

/// Runs the filters of particle Gibbs, on one thread. What one draws depends only on its arguments.
class Node {
 public:
  /// The model and the monitor must outlive it. `method` names the caller in errors.
  Node(const std::string& method, bool samples_ancestors, const Model& model,
       const SmcOptions& options, Monitor& monitor);

  /// Draws a run from the first of some plain filters that keeps any weight.
  void start(Key key, Trajectory& trajectory);
  /// One filter, conditional unless `retained` is null. Returns its log evidence, and unless that
  /// is -inf draws one of its runs.
  double run(Key key, Trajectory* retained, Trajectory& drawn);
  /// Stops looking for misspelt names in the options, as it does itself after one filter.
  void trust_names();

  Follower& follower() { return follower_; }
  const PopulationStats& runs() const { return runs_; }
  std::size_t ancestors_drawn() const { return ancestors_drawn_; }
  std::size_t stages_scored() const { return follower_.stages_scored(); }

 private:
  double filter(const Trajectory* retained, Trajectory& drawn);
  void move(Sweep& sweep, const Trajectory* retained, Lane lane, std::size_t stage);
  std::size_t resample_around(Sweep& sweep, Lane parent, const Trajectory& future,
                              std::size_t first);

  bool samples_ancestors_;
  const Model& model_;
  SmcOptions options_;  // the user's
  SmcOptions filter_;
  Monitor& monitor_;
  bool unwinds_;
  SmcOptions replayed_;  // under which a retained trajectory gives its run
  Chance chance_{Key{}};
  Follower follower_;
  Unwinder unwinder_;
  std::vector<Lane> ancestors_;

  bool started_ = false;  // whether a filter has checked the names in the options
  std::string last_zero_;
  PopulationStats runs_;
  std::size_t ancestors_drawn_ = 0;
};

}  // namespace worldfork::particle

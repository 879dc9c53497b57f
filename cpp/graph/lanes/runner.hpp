#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "graph/lanes/columns.hpp"
#include "graph/lanes/incident.hpp"
#include "graph/lanes/machine.hpp"
#include "graph/lanes/plan.hpp"
#include "graph/partial_columns.hpp"

namespace worldfork::lanes {

/// Lanes that are at the same stage. There is one cohort until a subset is advanced alone.
struct Cohort {
  std::size_t stage = 0;
  Columns columns;
  std::vector<Lane> members;  ///< Its lanes in the population, in order; empty if it has them all.
};

/// Takes cohorts through their stages: binds each stage's inputs and outputs, and runs its code.
class Runner {
 public:
  Runner(const Launch& launch, Incident last_zero = {});

  /// As `Population::advance`. The step's spans and sink are over the cohort's own lanes, and
  /// `population` is the length of values given per lane.
  bool advance(Plan& plan, Cohort& cohort, const Step& step, std::size_t population);
  /// Draws from now on as a new runner with this key would.
  void reseed(Key key) {
    key_ = key;
    stages_run_ = 0;
  }
  const Incident& last_zero() const { return last_zero_; }
  std::size_t sites_run() const { return sites_run_; }

 private:
  void run_stage(Plan& plan, Cohort& cohort, const Stage& stage, const Step& step,
                 std::size_t population);
  void bind_reads(const Tape& tape, Columns& columns, const Stage& stage);
  void bind_policy(const Policy& policy, Cohort& cohort, const Stage& stage,
                   std::size_t population);
  void bind_outputs(const Plan& plan, const StageCode& routine, Columns& columns,
                    const Stage& stage, Sink* sink);

  Key key_;
  std::uint64_t stages_run_ = 0;  // so that no noise is drawn twice, whatever lanes are advanced
  std::size_t sites_run_ = 0;
  Monitor* monitor_;
  Machine machine_;
  Incident last_zero_;
  Situation situation_;
  Rule own_draw_{.action = Action::Propose};  // for a pinned site that no rule covers
  std::vector<Source> inputs_;
  std::vector<Target> outputs_;
  PartialColumns partial_;
  std::deque<Array> parameters_;  // of proposals
  std::vector<double> unweighted_;
};

}  // namespace worldfork::lanes

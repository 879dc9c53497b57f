// What a Python run holds at a site, apart from its fiber. A copy of that is a fork.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bindings/frames.hpp"
#include "bindings/run.hpp"

namespace worldfork::bindings {

/// The parts of a run that is parked, or of a snapshot.
struct RunParts {
  Frames& frames;
  const Naming& naming;
  nb::handle slots;      ///< Null if the run has used none.
  nb::handle generator;  ///< That of `wf.rng()`, or null. It has no state, so forks share it.
  nb::object variables;  ///< The context variables that the run has set, with their values; or null.
};

/// A copy of a run that has yet to be entered.
struct Snapshot {
  /// If `copier` refuses an object, and `obstacle` is empty, it is told why.
  Snapshot(const RunParts& run, Copier& copier, const FramePlan& plan, std::string& obstacle);

  RunParts parts() { return {frames, naming, slots, generator, variables}; }
  /// Sets `variables` in the current context.
  void set_variables() const;

  Frames frames;
  Naming naming;
  nb::object slots;
  nb::object generator;
  nb::object variables;
  std::vector<Stream> streams;
};

/// The value of `RunParts::variables` for a run whose context is `context`.
nb::object changed_variables(nb::handle context, const FramePlan& plan);

}  // namespace worldfork::bindings

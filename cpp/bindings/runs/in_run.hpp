#pragma once

#include "bindings/runs/run.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/trace/program.hpp"

namespace worldfork::bindings {

/// The engine of the current run, or null if it has none. A recording is given up.
Runtime* engine_for(const char* feature);

/// Runs `body(run)` for the function `what`. An error in it ends the run, even if it is caught.
template <class Body>
nb::object in_run(const char* what, const Body& body) {
  Run& run = Run::current_or_forward(what);
  if (run.stopped()) return run.raise_abandoned();
  try {
    if (run.busy_with != nullptr) {
      fail(Cause::Model, "wf.", what, " at ", file_and_line(caller_location()),
           " was called inside ", run.busy_with, ", which a fork does not repeat");
    }
    nb::object result = body(run);
    return run.stopped() ? run.raise_abandoned() : result;
  } catch (...) {
    if (Run::current() != nullptr) run.note_failure();
    throw;
  }
}

}  // namespace worldfork::bindings

// One execution of a Python model: what the site functions talk to.
#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "bindings/bindings.hpp"
#include "worldfork/trace/site.hpp"

namespace worldfork::bindings {

/// Turns the names that a model writes into addresses: scopes, then the name, then scan steps.
struct Naming {
  Address prefix;
  std::vector<std::int64_t> steps;  ///< Of the enclosing scans, outermost first.
  std::unordered_map<Address, std::int64_t> occurrences;

  /// `None` gives a structural name: the file and line, and how often the run has been there.
  Address resolve(nb::handle name, const Location& location);
};

/// An interpreter of Python models. Derive from it, define `visit`, and run the model with `call`.
class Run : public Interpreter {
 public:
  Naming naming;

  /// Calls `model(*args)` with this as the current run of the thread. It fails if meanwhile a site
  /// was called from a thread that has no run, since that site would be lost.
  nb::object call(nb::handle model, nb::handle args);

  /// Hears that the model uses "effect", "rng" or "slot", before it does. A recorder throws.
  virtual void needs_world(std::string_view /*feature*/) {}
  /// The tape that the run is recorded on, or null.
  virtual Tape* recording() { return nullptr; }
  /// The result of `wf.scan`. A null object leaves it to the plain loop.
  virtual nb::object scan(nb::handle /*step*/, nb::handle /*init*/, nb::handle /*xs*/) {
    return {};
  }
  /// The result of `action()`, which a replay must not call again.
  virtual nb::object effect(nb::handle action, const Location& /*location*/) { return action(); }
  /// The run's NumPy generator.
  virtual nb::object rng();
  /// The run's value of each slot that it has used, by slot.
  nb::dict slots();

  /// Null outside a model.
  static Run* current();
  /// Makes `run` current, and returns the one that was.
  static Run* exchange(Run* run);
  /// The current run, or else forward simulation. `what` names the caller in a refusal.
  static Run& current_or_forward(std::string_view what);

 private:
  nb::object slots_;
};

/// Where the innermost Python frame stands.
Location caller_location();

}  // namespace worldfork::bindings

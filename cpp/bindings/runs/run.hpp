// One execution of a Python model: what the site functions talk to.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bindings/bindings.hpp"
#include "bindings/runs/visits.hpp"
#include "worldfork/trace/site.hpp"

namespace worldfork::bindings {

struct Alteration;

/// Turns the names that a model writes into addresses: scopes, then the name, then scan steps.
struct Naming {
  Address prefix;
  std::vector<Address> outer_prefixes;
  std::vector<std::int64_t> steps;  ///< Of the enclosing scans, outermost first.
  Visits occurrences;
  /// The innermost `condition`, `fix` or `do` that the run is in.
  std::shared_ptr<const Alteration> alteration;
  bool keyed = false;  ///< Whether an independent region has begun.

  /// `None` gives a structural name: the file and line, and how often the run has been there.
  Address resolve(nb::handle name, const Location& location);
  /// The same, without the steps.
  Address scoped(nb::handle name, const Location& location);

  struct Preview {
    std::uint64_t fingerprint;
    std::int64_t* visits;  ///< Of a structural name: the count that a visit must raise.
  };
  /// Of the address that `resolve` would give the caller. Nothing for a name of unusual types.
  std::optional<Preview> preview(nb::handle name);
};

class Frames;
class Tap;

/// An interpreter of Python models. Derive from it, define `visit`, and run the model with `call`.
class Run : public Interpreter {
 public:
  Naming naming;
  /// Names the code that is running, while it is not the model's own and so may use no site.
  const char* busy_with = nullptr;
  /// Null unless the model runs on resumable frames.
  Frames* frames = nullptr;
  /// Null unless the run is one push of a live model.
  Tap* tap = nullptr;

  /// Calls `model(*args)` with this as the current run of the thread. No site is ever lost: it
  /// fails if the model caught the error of a site, or a thread with no run called one meanwhile.
  nb::object call(nb::handle model, nb::handle args);
  /// As `call`, but a run that was stopped gives a null object, at the cost of no C++ exception.
  nb::object call_until_stopped(nb::handle model, nb::handle args);

  /// From now on every site raises `Abandoned`, and so does the one being visited.
  void stop() { stopped_ = true; }
  bool stopped() const { return stopped_; }
  /// Stops the run because of the exception being handled, which `call` will not let it swallow.
  void note_failure() noexcept;
  /// Sets `Abandoned` as Python's pending exception, and returns a null object.
  virtual nb::object raise_abandoned();

  /// Hears that the model uses "effect", "rng" or "slot", before it does. A recorder throws.
  virtual void needs_world(std::string_view /*feature*/) {}
  /// Hears that a site with no mask observes NaN, and its sign. It fails if the model computed
  /// that.
  virtual void vet_gap(const Address& /*address*/, const Location& /*location*/,
                       bool /*signed_nan*/) {}
  /// The tape that the run is recorded on, or null.
  virtual Tape* recording() { return nullptr; }
  /// The result of `wf.scan`. A null object leaves it to the plain loop.
  virtual nb::object scan(nb::handle /*step*/, nb::handle /*init*/, nb::handle /*xs*/) {
    return {};
  }
  /// The result of `action()`, which a replay must not call again.
  virtual nb::object effect(nb::handle action, const Location& /*location*/) { return action(); }
  /// As `Runtime::next_key`.
  virtual std::size_t next_key(std::size_t next, std::size_t /*keys*/) { return next; }
  /// The run's NumPy generator.
  virtual nb::object rng();
  /// The run's value of each slot that it has used, by slot. Under None are those of the run around
  /// it.
  nb::dict slots();

  /// Null outside a model.
  static Run* current();
  /// Makes `run` current, and returns the one that was.
  static Run* exchange(Run* run);
  /// How many sites have been refused because their thread had no run while another had one.
  static std::size_t stray_sites();
  /// Fails, naming the last such site, if there are now more than `count`.
  static void refuse_stray_sites_since(std::size_t count);
  /// The thread's forward simulation.
  static Run& forward();
  /// The current run, or else forward simulation. `what` names the caller in a refusal.
  static Run& current_or_forward(std::string_view what);

 protected:
  nb::object slots_;

 private:
  bool stopped_ = false;
  std::exception_ptr failure_;
  nb::object python_failure_;
};

/// The class of the exception that unwinds a stopped run. It is no `Exception`.
nb::handle abandoned_class();

/// Where the innermost Python frame stands.
Location caller_location();
/// "model.py:12".
std::string file_and_line(const Location& location);
/// The string `name`, as text that lives as long as the process.
const char* intern_file_name(nb::handle name);

}  // namespace worldfork::bindings

// What stands between a live model and its run, during one push.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "bindings/runs/run.hpp"

namespace worldfork {
struct Graph;
}

namespace worldfork::bindings {

class Tap {
 public:
  Tap();
  ~Tap();

  Expr visit(Run& run, Site site);
  /// Before the visit of an observation: the object that the model gave it.
  void note_observed(nb::handle value) {
    if (!on_forecast.is_none()) observed_ = nb::borrow(value);
  }
  /// The result of `action`, unless the run is going over one that it has had.
  nb::object once(const std::function<nb::object()>& action);
  /// Where the model's own code stands.
  Location location() const;
  /// Makes a structural address differ from those of other pushes.
  void number(Address& address) const;
  /// Refuses a generator whose draws the next push would not repeat.
  void check_generator() const;
  /// The native step for the graph that was recorded through this tap.
  nb::object compile(std::shared_ptr<const Graph> graph) const;

  /// The values of the sites and effects so far, or None. A run that starts from the top takes
  /// these, and adds those that come after.
  nb::object past = nb::none();
  /// If not None, observations are drawn, and it hears each missing value with its draw.
  nb::object on_forecast = nb::none();
  /// A set of names, or None. It loses the family of each site that is reached.
  nb::object unseen = nb::none();
  std::optional<std::int64_t> push;  ///< Its number, or that number's mark.
  /// Whether a barrier waits for the next site, so that a run that has none left is never parked.
  bool defers = false;
  bool barrier_due = false;
  bool moves = false;       ///< Whether the run will be made again from its samples alone.
  bool in_library = false;  ///< Whether this library calls the next site, for the model.

  struct Shared;
  std::unique_ptr<Shared> shared;  ///< Null unless the run is recorded with shared inputs.

 private:
  Expr pass_on(Run& run, Site site);
  nb::object remembered(const std::function<nb::object()>& action);

  nb::object observed_;
  std::size_t next_ = 0;
  std::int64_t barriers_ = 0;
};

/// Visits a site of `run`.
inline Expr reach(Run& run, Site&& site) {
  return run.tap != nullptr ? run.tap->visit(run, std::move(site)) : run.visit(std::move(site));
}

/// If `name` is a symbolic integer that all particles share: what stands for it in an address.
std::optional<std::int64_t> counter_mark(nb::handle name);
/// If all particles share the scalar `x`: its value at this push, for Python's `method`. The
/// recording then serves only pushes at which that method would give the same. Otherwise null.
nb::object assume(const Expr& x, std::string_view method);

void bind_tap(nb::module_& m);
void bind_online(nb::module_& m);

}  // namespace worldfork::bindings

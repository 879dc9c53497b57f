// The functions that a model calls. They are native, so the innermost Python frame is the model's.
#include <algorithm>
#include <optional>
#include <utility>

#include "bindings/convert.hpp"
#include "bindings/runs/alteration.hpp"
#include "bindings/runs/execution.hpp"
#include "bindings/runs/in_run.hpp"
#include "bindings/runs/run.hpp"
#include "bindings/runs/tap.hpp"
#include "bindings/values/expr.hpp"
#include "bindings/values/law.hpp"
#include "trace/gaps.hpp"
#include "trace/worlds/engine.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"
#include "worldfork/trace/values.hpp"

namespace worldfork::bindings {
namespace {

using namespace nb::literals;

/// Where a site is, and the conversion of its arguments with errors that say so.
struct Place {
  Place(Run& run, nb::handle name, nb::handle parents = Py_None)
      : location(run.tap != nullptr ? run.tap->location() : caller_location()),
        address(run.naming.resolve(name, location)) {
    if (run.tap != nullptr && name.is_none()) run.tap->number(address);
    if (!parents.is_none()) declare(run.naming, parents);
  }

  void declare(const Naming& naming, nb::handle parents) const {
    if (!nb::isinstance<nb::list>(parents)) {
      fail(Cause::Model, describe(address, location), ": parents must be a list of names, not ",
           nb::repr(parents).c_str());
    }
    nb::list names;
    nb::list steps;
    for (const nb::handle name : parents) names.append(from_address(read(to_address, name)));
    for (const std::int64_t step : naming.steps) steps.append(step);
    nb::module_::import_("worldfork._declared")
        .attr("declare")(from_address(address), names, from_address(naming.prefix),
                         nb::tuple(steps));
  }

  template <class Result>
  Result read(Result (*convert)(nb::handle), nb::handle argument) const {
    try {
      return convert(argument);
    } catch (const Error& error) {
      fail(error.cause(), describe(address, location), ": ", error.what());
    } catch (const nb::python_error& error) {
      if (!error.matches(nb::module_::import_("worldfork.errors").attr("DataError"))) throw;
      fail(Cause::Data, describe(address, location), ": ", nb::str(error.value()).c_str());
    }
  }

  Location location;
  Address address;
};

Expr visit(Run& run, Site&& site) {
  std::optional<Expr> given = visit_altered(run, site);
  return given ? std::move(*given) : reach(run, std::move(site));
}

std::optional<Array> as_number(nb::handle value) try {
  if (PyFloat_Check(value.ptr())) return Array(PyFloat_AS_DOUBLE(value.ptr()));
  const std::string_view type = Py_TYPE(value.ptr())->tp_name;
  if (!PyLong_Check(value.ptr()) && type != "numpy.int64") return {};
  return to_array(value);
} catch (const Error&) {
  return {};
}

/// Tries the short way, for a built-in law `d` and a number `value`; a site may lack either. Gives
/// the site's value, or null if nothing has happened.
const Expr* pass(Run& run, SiteKind kind, nb::handle name, nb::handle d, nb::handle value,
                 bool barrier = false) {
  Execution* execution = Execution::plain(run, kind);
  if (execution == nullptr) return nullptr;
  worlds::PlainSite site{
      .kind = kind, .law = d.is_valid() ? held_law(d) : nullptr, .barrier = barrier};
  if (d.is_valid() && site.law == nullptr) return nullptr;
  if (value.is_valid()) {
    const std::optional<Array> number = as_number(value);
    if (!number || (number->dtype() == DType::Int && is_rounded(*number))) return nullptr;
    site.value = (*number)[0];
    site.dtype = number->dtype();
  }
  return execution->pass(name, site);
}

/// A subclass of NumPy's array for this thread's samples, while a run is checked; or null.
thread_local PyObject* sample_type = nullptr;

nb::object sample(nb::handle name, nb::handle d, nb::handle shape, nb::handle proposal,
                  nb::handle parents) {
  return in_run("sample", [&](Run& run) {
    if (shape.is_none() && proposal.is_none() && parents.is_none()) {
      if (const Expr* value = pass(run, SiteKind::Sample, name, d, {})) return from_expr(*value);
    }
    Place at(run, name, parents);
    Law law = at.read(to_law, d);
    Law guide = proposal.is_none() ? Law() : at.read(to_law, proposal);
    const auto batch = shape.is_none() ? std::nullopt : std::optional(at.read(to_shape, shape));
    const Expr value = visit(run, sample_site(std::move(at.address), at.location, std::move(law),
                                              batch, std::move(guide)));
    if (sample_type == nullptr || value.shape().rank() == 0) return from_expr(value);
    return from_expr(value).attr("view")(nb::handle(sample_type));
  });
}

/// With a mask, the entries that are missing may differ between runs.
void note_mask(Run& run, const Address& address) {
  const auto* execution = dynamic_cast<Execution*>(&run);
  if (execution == nullptr) return;
  if (auto* engine = dynamic_cast<worlds::Engine*>(&execution->runtime())) {
    engine->place(address, SiteKind::Observe).masked = true;
  }
}

nb::object observe(nb::handle name, nb::handle d, nb::handle value, nb::handle mask, bool barrier,
                   nb::handle parents) {
  return in_run("observe", [&](Run& run) {
    if (mask.is_none() && parents.is_none() &&
        pass(run, SiteKind::Observe, name, d, value, barrier))
      return nb::none();
    Place at(run, name, parents);
    Law law = at.read(to_law, d);
    const Expr datum = at.read(to_expr, value);
    auto scored = mask.is_none() ? std::nullopt : std::optional(at.read(to_expr, mask));
    if (scored) {
      note_mask(run, at.address);
    } else if (count_missing(datum) > 0) {
      if (!value.is_none()) run.vet_gap(at.address, at.location, has_computed_nan(datum));
      scored = as_given(datum);
    }
    if (run.tap != nullptr) run.tap->note_observed(value);
    visit(run,
          observe_site(std::move(at.address), at.location, std::move(law), datum, scored, barrier));
    return nb::none();
  });
}

nb::object factor(nb::handle name, nb::handle log_weight, bool barrier, nb::handle parents) {
  return in_run("factor", [&](Run& run) {
    if (parents.is_none() && pass(run, SiteKind::Factor, name, {}, log_weight, barrier))
      return nb::none();
    Place at(run, name, parents);
    const Expr value = at.read(to_expr, log_weight);
    reach(run, factor_site(std::move(at.address), at.location, value, barrier));
    return nb::none();
  });
}

nb::object require(nb::handle condition) {
  return in_run("require", [&](Run& run) {
    if (condition.is(Py_True) && pass(run, SiteKind::Factor, Py_None, {}, nb::int_(0)))
      return nb::none();
    Place at(run, nb::none());
    const Expr holds = abs(at.read(to_expr, condition)) > 0.0;  // None and NaN do not hold
    reach(run, factor_site(std::move(at.address), at.location, where(all(holds), 0.0, -kInfinity)));
    return nb::none();
  });
}

nb::object deterministic(nb::handle name, nb::handle value, nb::handle parents) {
  return in_run("deterministic", [&](Run& run) {
    if (parents.is_none() && pass(run, SiteKind::Deterministic, name, {}, value))
      return nb::borrow(value);
    Place at(run, name, parents);
    const Expr recorded = at.read(to_expr, value);
    if (is_rounded(recorded)) {
      fail(Cause::Data, describe(at.address, at.location), ": an integer of 2^53 or more would be ",
           "kept without its last digits; return it, subtract an origin, or convert it to a float");
    }
    Site site = deterministic_site(std::move(at.address), at.location, recorded);
    if (const std::optional<Expr> given = visit_altered(run, site)) return from_expr(*given);
    reach(run, std::move(site));
    return nb::borrow(value);
  });
}

nb::object rng() {
  return in_run("rng", [](Run& run) {
    run.needs_world("rng");
    return run.rng();
  });
}

nb::object perform(nb::handle action, int line, nb::handle file) {
  const auto body = [&](Run& run) {
    run.needs_world("effect");
    const auto act = [&] { return run.effect(action, {intern_file_name(file), line}); };
    return run.tap != nullptr ? run.tap->once(act) : act();
  };
  Run* const run = Run::current();
  if (run == nullptr || !run->stopped()) return in_run("effect", body);
  nb::object result = body(*run);  // cleanup code may release what an effect acquired
  return result.is_valid() ? result : run->raise_abandoned();
}

nb::object next_key(std::size_t next, std::size_t keys) {
  return in_run("independent",
                [&](Run& run) -> nb::object { return nb::int_(run.next_key(next, keys)); });
}

nb::object slot_values() {
  if (Run::current() == nullptr) return nb::none();
  Run& run = *Run::current();
  if (run.stopped()) return run.slots();  // cleanup code may still use them
  if (run.busy_with != nullptr) {
    try {
      fail(Cause::Model, "a wf.slot or a wf.worlds system was used inside ", run.busy_with,
           ", which a fork does not repeat. Pass plain values to such code, a batched function "
           "too, and write its result in the model");
    } catch (...) {
      run.note_failure();
      throw;
    }
  }
  return in_run("slot", [](Run& run) {
    run.needs_world("slot");
    return run.slots();
  });
}

/// Changes the naming of the run that enters it, until that run leaves it.
class Scope {
 public:
  explicit Scope(nb::object name) : name_(std::move(name)) {}

  void enter() {
    Run& run = Run::current_or_forward("scope");
    Address inner = run.naming.scoped(name_, caller_location());
    run.naming.outer_prefixes.push_back(std::exchange(run.naming.prefix, std::move(inner)));
    runs_.push_back(&run);
  }

  /// In a fork, whose naming is inside the scope already.
  void rejoin() { runs_.push_back(Run::current()); }

  void exit(const nb::args& /*error*/) {
    Run* const run = Run::current() == nullptr ? &Run::forward() : Run::current();
    const auto entered = std::ranges::find(runs_, run);
    if (entered == runs_.end()) return;  // a generator, collected during another run
    runs_.erase(entered);
    // Such a run has ended, or is giving up its fiber and will come back to this scope.
    if (run->stopped() && run->frames != nullptr) return;
    if (run->naming.outer_prefixes.empty()) return;
    run->naming.prefix = std::move(run->naming.outer_prefixes.back());
    run->naming.outer_prefixes.pop_back();
  }

 private:
  nb::object name_;
  std::vector<const Run*> runs_;
};

/// Until `leave_step`, `index` comes after the name of every site.
void enter_step(std::int64_t index) {
  Run::current_or_forward("scan").naming.steps.push_back(index);
}

void leave_step() {
  Run& run = Run::current_or_forward("scan");
  // A stopped run has ended, or is giving up its fiber and will come back to this step.
  if (!run.stopped() && !run.naming.steps.empty()) run.naming.steps.pop_back();
}

nb::object recorded_scan(nb::handle step, nb::handle init, nb::handle xs) {
  Run& run = Run::current_or_forward("scan");
  if (run.naming.alteration) return nb::none();  // its steps may differ
  nb::object result = run.scan(step, init, xs);
  return result.is_valid() ? result : nb::none();
}

}  // namespace

#define WORLDFORK_NAME "name: str | int | tuple[str | int, ...] | None"
#define WORLDFORK_PARENTS "parents: list[typing.Any] | None = None"

void bind_sites(nb::module_& m) {
  m.def(
      "sample", sample, "name"_a.none(), "d"_a, nb::kw_only(), "shape"_a = nb::none(),
      "proposal"_a = nb::none(), "parents"_a = nb::none(),
      nb::sig(
          "def sample(" WORLDFORK_NAME ", d: object, *, "
          "shape: int | tuple[int, ...] | None = None, proposal: object = None, " WORLDFORK_PARENTS
          ") -> typing.Any"),
      R"(Draw a latent from the distribution `d`.

`shape` excludes the event dimensions. With a `proposal`, inference draws from that instead and
corrects the weight. A scalar comes back as a float or an int, an array as a new NumPy array.
`parents` names the sites that decide whether it is reached and its law, for `wf.gfi` traces.)");

  m.def("observe", observe, "name"_a.none(), "d"_a, "value"_a.none(), nb::kw_only(),
        "mask"_a = nb::none(), "barrier"_a = true, "parents"_a = nb::none(),
        nb::sig("def observe(" WORLDFORK_NAME ", d: object, value: object, *, "
                "mask: object = None, barrier: bool = True, " WORLDFORK_PARENTS ") -> None"),
        R"(Score the datum `value` under the distribution `d`.

NaN, None, a masked entry, a pandas or polars null and an entry whose `mask` is false are missing,
and are not scored. Particles may be resampled after a `barrier`.)");

  m.def("factor", factor, "name"_a.none(), "log_weight"_a, nb::kw_only(), "barrier"_a = false,
        "parents"_a = nb::none(),
        nb::sig("def factor(" WORLDFORK_NAME ", log_weight: object, *, "
                "barrier: bool = False, " WORLDFORK_PARENTS ") -> None"),
        "Add `log_weight`, or the sum of an array of them, to the run's log weight.");

  m.def("require", require, "condition"_a.none(), nb::sig("def require(condition: object) -> None"),
        "Give the run zero weight unless `condition`, or every entry of it, is true.");

  m.def("deterministic", deterministic, "name"_a.none(), "value"_a.none(), nb::kw_only(),
        "parents"_a = nb::none(),
        nb::sig("def deterministic(" WORLDFORK_NAME ", value: object, *, " WORLDFORK_PARENTS
                ") -> typing.Any"),
        "Record a number or an array under `name` without scoring it, and return it.");

  m.def("rng", rng, nb::sig("def rng() -> numpy.random.Generator"),
        R"(The particle's NumPy generator.

It follows the seed of the inference, and goes on with new numbers after a fork, even if the model
keeps it in a variable.)");

  nb::class_<Scope>(m, "scope", "`with scope(name):` puts `name` before every address inside.")
      .def(nb::init<nb::object>(), "name"_a.none(),
           nb::sig("def __init__(self, " WORLDFORK_NAME ") -> None"))
      .def("__enter__", &Scope::enter)
      .def("_rejoin", &Scope::rejoin)
      .def("__exit__", &Scope::exit, nb::sig("def __exit__(self, *error: object) -> None"));

  m.def(
      "view_samples_as",
      [](nb::handle type) { sample_type = type.is_none() ? nullptr : type.ptr(); },
      "type"_a.none());
  m.def("in_run", [] { return Run::current() != nullptr; });
  m.def("perform", perform, "action"_a, "line"_a, "file"_a);
  m.def("next_key", next_key, nb::sig("def next_key(next: int, keys: int, /) -> int"));
  m.def("slot_values", slot_values,
        nb::sig("def slot_values() -> dict[object, typing.Any] | None"));
  m.def("enter_step", enter_step, "index"_a);
  m.def("leave_step", leave_step);
  m.def("recorded_scan", recorded_scan, "step"_a, "init"_a.none(), "xs"_a.none());
}

}  // namespace worldfork::bindings

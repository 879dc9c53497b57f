// Sessions, savepoints and handler tables. worldfork/savepoint.py is their public face.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings/convert.hpp"
#include "bindings/runs/program.hpp"
#include "bindings/values/selector.hpp"
#include "worldfork/trace/session.hpp"

namespace worldfork::bindings {
namespace {

using namespace nb::literals;

std::optional<std::uint64_t> to_seed(nb::handle seed) {
  const nb::object native = nb::module_::import_("worldfork._options").attr("native_seed")(seed);
  return nb::cast<std::optional<std::uint64_t>>(native);
}

void bind_handlers(nb::module_& m) {
  nb::class_<Handlers>(m, "Handlers", R"(What a run does at each site.

Sites that no row selects, and those resumed without a value, are decided by `policy`.)")
      .def(
          "__init__",
          [](Handlers* self, const Policy* policy) {
            new (self) Handlers{.policy = policy != nullptr ? *policy : Policy{}};
          },
          "policy"_a = nb::none())
      .def(
          "on",
          [](Handlers self, nb::handle where, nb::callable handler) {
            return std::move(self.on(
                to_selector(where),
                [handler = std::move(handler)](Savepoint point) { handler(std::move(point)); }));
          },
          "where"_a, "handler"_a,
          nb::sig("def on(self, where: object, handler: collections.abc.Callable[[Savepoint], "
                  "object]) -> Handlers"),
          R"(A new table with one more row, for the sites that a name or a selector picks.

The first row that picks a site gets its savepoint.)");
}

void bind_point(nb::module_& m) {
  nb::class_<Savepoint>(m, "Savepoint", R"(The rest of a run, from a site that is not yet decided.

`resume`, `copy` and `abandon` consume it. Any later use is a `StateError`, as is a use after its
session has closed.)")
      .def_prop_ro("pending", &Savepoint::pending, "False once it is consumed.")
      .def_prop_ro("site", &Savepoint::site, nb::rv_policy::copy)
      .def_prop_ro("trace", &Savepoint::trace, nb::rv_policy::copy, "The sites before this one.")
      .def_prop_rw("log_weight", &Savepoint::log_weight, &Savepoint::set_log_weight,
                   "The run's importance weight so far. It may be set.")
      .def(
          "resume",
          [](Savepoint& self, nb::handle value) {
            value.is_none() ? self.resume() : self.resume(to_array(value));
          },
          "value"_a = nb::none(),
          R"(Go on, once the handler has returned.

A `value` constrains a sample, and its log density is added to the weight. Without one the policy
decides the site.)")
      .def(
          "fork",
          [](Savepoint& self, std::optional<Handlers> handlers, nb::handle seed) {
            return self.fork(std::move(handlers), to_seed(seed));
          },
          "handlers"_a = nb::none(), nb::kw_only(), "seed"_a = nb::none(),
          "The same point in a new world, with its own random stream. This one stays pending.")
      .def("copy", &Savepoint::copy, "count"_a,
           "Turn it into `count` savepoints in separate worlds.")
      .def("abandon", &Savepoint::abandon, "End the run, and run its `finally` blocks.");
}

void bind_session(nb::module_& m) {
  nb::class_<Completion>(m, "Outcome", "A run that reached its end.")
      .def_prop_ro(
          "value",
          [](const Completion& o) {
            return nb::borrow<nb::any>(std::any_cast<nb::object>(o.value));
          },
          "What the model returned.")
      .def_ro("trace", &Completion::trace)
      .def_ro("log_weight", &Completion::log_weight, "Target over proposal density of the run.");

  nb::class_<Session>(m, "Session")
      .def(
          "__init__",
          [](Session* self, nb::object model, nb::tuple args, nb::handle seed,
             const Limits& limits) {
            new (self) Session(
                python_program(std::move(model), std::move(args)),
                {.seed = to_seed(seed), .limits = limits, .on_progress = to_progress(Py_None)});
          },
          "model"_a, "args"_a, "seed"_a.none(), "limits"_a)
      .def("start", &Session::start, "handlers"_a)
      .def("run", &Session::run)
      .def("close", &Session::close)
      .def_prop_ro("live", &Session::live)
      .def_prop_ro("warnings", &Session::warnings);
}

}  // namespace

void bind_savepoint(nb::module_& m) {
  bind_handlers(m);
  bind_point(m);
  bind_session(m);
}

}  // namespace worldfork::bindings

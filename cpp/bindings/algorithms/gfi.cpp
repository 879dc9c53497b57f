// worldfork/gfi.py is the public face of these.
#include "worldfork/trace/gfi.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings/convert.hpp"
#include "bindings/runs/alteration.hpp"
#include "bindings/runs/program.hpp"
#include "bindings/runs/recording.hpp"
#include "worldfork/graph/parents.hpp"
#include "worldfork/trace/guard.hpp"

namespace worldfork::bindings {
namespace {

/// The address and kind of each site that the model wrote.
nb::list graph_sites(const SharedGraph& recorded) {
  nb::list pairs;
  for (const Site& site : recorded.graph->sites) {
    if (is_guard(site)) continue;
    pairs.append(nb::make_tuple(from_address(site.address), nb::cast(site.kind).attr("name")));
  }
  return pairs;
}

/// Each site's address, with those of its parents.
nb::list graph_parents(const SharedGraph& recorded) {
  const std::vector<Site>& sites = recorded.graph->sites;
  nb::list pairs;
  for (const std::vector<std::size_t>& positions : site_parents(*recorded.graph)) {
    nb::list parents;
    for (const std::size_t position : positions)
      parents.append(from_address(sites[position].address));
    pairs.append(nb::make_tuple(from_address(sites[pairs.size()].address), parents));
  }
  return pairs;
}

}  // namespace

void bind_gfi(nb::module_& m) {
  using gfi::Options;
  nb::class_<Options>(m, "GfiOptions")
      .def(
          "__init__",
          [](Options* self, std::optional<std::uint64_t> seed, bool allow_unreached,
             const Limits& limits) {
            new (self) Options{seed, allow_unreached, limits, to_progress(Py_None)};
          },
          nb::arg("seed").none(), nb::arg("allow_unreached"), nb::arg("limits"));
  nb::class_<gfi::Trace>(m, "GfiTrace")
      .def_ro("sites", &gfi::Trace::sites)
      .def_ro("score", &gfi::Trace::score)
      .def_prop_ro("value", [](const gfi::Trace& self) {
        return self.value.has_value() ? std::any_cast<nb::object>(self.value) : nb::none();
      });
  nb::class_<gfi::Weighted>(m, "GfiWeighted")
      .def_ro("trace", &gfi::Weighted::trace)
      .def_ro("log_weight", &gfi::Weighted::log_weight)
      .def_ro("discard", &gfi::Weighted::discard);

  m.def("gfi_simulate", [](nb::object model, nb::tuple args, const Options& options) {
    return gfi::simulate(python_program(std::move(model), std::move(args)), options);
  });
  m.def("gfi_generate",
        [](nb::object model, nb::tuple args, nb::handle values, const Options& options) {
          return gfi::generate(python_program(std::move(model), std::move(args)), to_values(values),
                               options);
        });
  m.def("gfi_assess",
        [](nb::object model, nb::tuple args, nb::handle values, const Options& options) {
          return gfi::assess(python_program(std::move(model), std::move(args)), to_values(values),
                             options);
        });
  m.def("gfi_update", [](const gfi::Trace& trace, nb::object model, nb::tuple args,
                         nb::handle values, const Options& options) {
    return gfi::update(trace, to_values(values), python_program(std::move(model), std::move(args)),
                       options);
  });
  m.def("gfi_regenerate", gfi::regenerate);
  m.def("graph_sites", graph_sites);
  m.def("graph_parents", graph_parents);
}

}  // namespace worldfork::bindings

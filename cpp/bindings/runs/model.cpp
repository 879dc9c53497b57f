#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>

#include "bindings/convert.hpp"
#include "bindings/runs/exported.hpp"
#include "simd/dispatch.hpp"
#include "worldfork/trace/density.hpp"
#include "worldfork/trace/population.hpp"

namespace worldfork::bindings {

void bind_model(nb::module_& m) {
  using nb::literals::operator""_a;
  const Limits defaults;
  nb::class_<Limits>(m, "Limits", "Bounds that turn a runaway model into a `LimitError`.")
      .def(nb::init<std::size_t, std::size_t, std::size_t, std::size_t, bool>(), nb::kw_only(),
           "sites"_a = defaults.sites, "graph_nodes"_a = defaults.graph_nodes,
           "fibers"_a = defaults.fibers, "memory"_a = defaults.memory, "replay"_a = defaults.replay)
      .def_ro("sites", &Limits::sites, "Sites in one run.")
      .def_ro("graph_nodes", &Limits::graph_nodes, "Operations in a recorded model.")
      .def_ro("fibers", &Limits::fibers, "Live runs with a stack of their own.")
      .def_ro("memory", &Limits::memory, "Bytes of worlds, registers or kept draws.")
      .def_ro("replay", &Limits::replay, "Whether a fork that cannot be a copy may replay.");

  nb::class_<Model>(m, "Model")
      .def_prop_ro("engine", &Model::engine)
      .def_prop_ro("concurrent", &Model::concurrent)
      .def("density", &Model::density);

  nb::class_<Returns>(m, "Returns")
      .def_prop_ro("leaves",
                   [](const Returns& self) {
                     nb::list leaves;
                     for (const Array& leaf : self.leaves) leaves.append(from_array(leaf));
                     return leaves;
                   })
      .def_prop_ro("objects", [](const Returns& self) {
        nb::list objects;
        for (const std::any& object : self.objects) {
          objects.append(from_result(object));
        }
        return objects;
      });

  m.def("instruction_set", [] { return isa_name(active_isa()); });
}

}  // namespace worldfork::bindings

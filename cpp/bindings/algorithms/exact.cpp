#include "worldfork/infer/exact.hpp"

#include <utility>

#include "bindings/convert.hpp"
#include "bindings/runs/program.hpp"
#include "bindings/runs/recording.hpp"

namespace worldfork::bindings {

void bind_exact(nb::module_& m) {
  using nb::literals::operator""_a;
  nb::class_<ExactOptions>(m, "ExactOptions")
      .def(nb::init<>())
      .def_rw("max_worlds", &ExactOptions::max_worlds)
      .def_rw("keep", &ExactOptions::keep)
      .def_rw("policy", &ExactOptions::policy)
      .def_rw("limits", &ExactOptions::limits);

  m.def(
      "exact",
      [](nb::object model, nb::tuple args, ExactOptions options, nb::handle progress) {
        options.progress = to_progress(progress);
        return exact(python_program(std::move(model), std::move(args)), options);
      },
      "model"_a, "args"_a, "options"_a, "progress"_a.none());
  m.def(
      "exact_graph",
      [](const SharedGraph& recorded, ExactOptions options, nb::handle progress) {
        options.progress = to_progress(progress);
        return exact(recorded.graph, options);
      },
      "graph"_a, "options"_a, "progress"_a.none());
}

}  // namespace worldfork::bindings

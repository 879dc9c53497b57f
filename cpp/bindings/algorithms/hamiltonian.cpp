#include "worldfork/infer/hamiltonian.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/algorithms/unlocked.hpp"
#include "bindings/convert.hpp"

namespace worldfork::bindings {
namespace {

template <Posterior (*Method)(const Model&, const HamiltonianOptions&)>
Posterior run(const Model& model, HamiltonianOptions options, nb::handle progress) {
  options.progress = to_progress(progress);
  options.is_interruption = is_keyboard_interrupt;
  return unlocked_if(model.self_contained(), [&] { return Method(model, options); });
}

}  // namespace

void bind_hamiltonian(nb::module_& m) {
  using nb::literals::operator""_a;
  using Options = HamiltonianOptions;
  nb::enum_<MetricKind>(m, "MetricKind")
      .value("auto", MetricKind::Auto)
      .value("diagonal", MetricKind::Diagonal)
      .value("low_rank", MetricKind::LowRank)
      .value("dense", MetricKind::Dense)
      .value("unit", MetricKind::Unit);
  nb::enum_<Schedule>(m, "Schedule")
      .value("overlapping", Schedule::Overlapping)
      .value("stan", Schedule::Stan);

  const auto nullable = nb::for_setter(nb::arg().none());
  nb::class_<Options>(m, "HamiltonianOptions")
      .def(nb::init<>())
      .def_rw("draws", &Options::draws)
      .def_rw("warmup", &Options::warmup)
      .def_rw("chains", &Options::chains)
      .def_rw("resume", &Options::resume)
      .def_rw("first_chain", &Options::first_chain)
      .def_rw("seed", &Options::seed, nullable)
      .def_rw("reports_standing", &Options::reports_standing)
      .def_rw("threads", &Options::threads, nullable)
      .def_rw("keep", &Options::keep)
      .def_rw("max_depth", &Options::max_depth, nullable)
      .def_rw("steps", &Options::steps, nullable)
      .def_rw("target_accept", &Options::target_accept, nullable)
      .def_rw("step_size", &Options::step_size, nullable)
      .def_rw("metric", &Options::metric)
      .def_rw("schedule", &Options::schedule)
      .def_rw("limits", &Options::limits)
      .def("add_start", [](Options& self, const nb::dict& values) {
        self.init.push_back(to_site_values(values));
      });

  m.def("nuts", &run<nuts>, "model"_a, "options"_a, "progress"_a.none());
  m.def("hmc", &run<hmc>, "model"_a, "options"_a, "progress"_a.none());
}

}  // namespace worldfork::bindings

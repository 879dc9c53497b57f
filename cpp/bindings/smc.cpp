#include <nanobind/stl/optional.h>

#include "bindings/convert.hpp"
#include "worldfork/infer/smc.hpp"

namespace worldfork::bindings {
namespace {

template <Posterior (*Method)(const Model&, const SmcOptions&)>
Posterior run(const Model& model, SmcOptions options, nb::handle progress) {
  options.progress = to_progress(progress);
  // Only the worlds engine runs Python code at every site.
  std::optional<nb::gil_scoped_release> unlocked;
  if (model.engine() == "graph") unlocked.emplace();
  return Method(model, options);
}

}  // namespace

void bind_smc(nb::module_& m) {
  using nb::literals::operator""_a;
  nb::enum_<Resampling>(m, "Resampling")
      .value("systematic", Resampling::Systematic)
      .value("stratified", Resampling::Stratified)
      .value("multinomial", Resampling::Multinomial)
      .value("residual", Resampling::Residual);

  nb::class_<SmcOptions>(m, "SmcOptions")
      .def(nb::init<>())
      .def_rw("particles", &SmcOptions::particles)
      .def_rw("seed", &SmcOptions::seed, nb::for_setter(nb::arg().none()))
      .def_rw("resample_threshold", &SmcOptions::resample_threshold)
      .def_rw("resampling", &SmcOptions::resampling)
      .def_rw("policy", &SmcOptions::policy)
      .def_rw("keep", &SmcOptions::keep)
      .def_rw("filtered", &SmcOptions::filtered)
      .def_rw("share_prefix", &SmcOptions::share_prefix)
      .def_rw("limits", &SmcOptions::limits);

  m.def("smc", &run<smc>, "model"_a, "options"_a, "progress"_a.none());
  m.def("importance", &run<importance>, "model"_a, "options"_a, "progress"_a.none());
}

}  // namespace worldfork::bindings

#include <nanobind/stl/optional.h>

#include "bindings/algorithms/particles.hpp"
#include "worldfork/infer/smc.hpp"

namespace worldfork::bindings {

void bind_smc(nb::module_& m) {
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
      .def_rw("smooth", &SmcOptions::smooth)
      .def_rw("rejuvenate", &SmcOptions::rejuvenate)
      .def_rw("smcp3", &SmcOptions::smcp3)
      .def_rw("anchors", &SmcOptions::anchors)
      .def_rw("lag", &SmcOptions::lag)
      .def_rw("share_prefix", &SmcOptions::share_prefix)
      .def_rw("threads", &SmcOptions::threads, nb::for_setter(nb::arg().none()))
      .def_rw("limits", &SmcOptions::limits);

  def_particle_method(
      m, "smc", [](const Model& model, const SmcOptions& options) { return smc(model, options); });
  def_particle_method(m, "importance", [](const Model& model, const SmcOptions& options) {
    return importance(model, options);
  });
}

}  // namespace worldfork::bindings

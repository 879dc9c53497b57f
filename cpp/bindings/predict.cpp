#include "worldfork/infer/predict.hpp"

#include <nanobind/stl/optional.h>

#include "bindings/convert.hpp"

namespace worldfork::bindings {

void bind_predict(nb::module_& m) {
  using nb::literals::operator""_a;
  nb::class_<PredictOptions>(m, "PredictOptions")
      .def(nb::init<>())
      .def_rw("held", &PredictOptions::held)
      .def_rw("redraw", &PredictOptions::redraw)
      .def_rw("draws", &PredictOptions::draws)
      .def_rw("keep", &PredictOptions::keep)
      .def_rw("seed", &PredictOptions::seed)
      .def_rw("threads", &PredictOptions::threads)
      .def_rw("limits", &PredictOptions::limits);
  nb::class_<Prediction>(m, "Prediction")
      .def_ro("runs", &Prediction::runs)
      .def_ro("data", &Prediction::data);

  for (const auto& [name, method] :
       {std::pair("predict", &predict), std::pair("log_likelihood", &log_likelihood)}) {
    m.def(
        name,
        [method = method](const Model& model, PredictOptions options, const Draws* posterior,
                          const Model* factual, nb::handle progress) {
          options.posterior = posterior;
          options.factual = factual;
          options.progress = to_progress(progress);
          return method(model, options);
        },
        "model"_a, "options"_a, "posterior"_a.none(), "factual"_a.none(), "progress"_a.none());
  }
}

}  // namespace worldfork::bindings

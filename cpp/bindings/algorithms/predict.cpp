#include <nanobind/stl/optional.h>

#include "bindings/algorithms/draws_state.hpp"
#include "bindings/convert.hpp"
#include "bindings/values/law.hpp"
#include "worldfork/infer/counterfactual.hpp"
#include "worldfork/trace/mentions.hpp"

namespace worldfork::bindings {
namespace {

using nb::literals::operator""_a;

void add_mechanism(CounterfactualOptions& options, Selector sites, const nb::object& mechanism) {
  Mechanism own;
  own.abduct = [mechanism](const Law& law, const Array& value, Rng& rng) {
    const auto seed = std::bit_cast<std::uint64_t>(rng.uniform());
    const nb::object generator = nb::module_::import_("numpy.random").attr("default_rng")(seed);
    return to_array(mechanism.attr("abduct")(from_law(law), from_array(value), generator));
  };
  own.apply = [mechanism](const Law& law, const Array& noise) {
    return to_array(mechanism.attr("apply")(from_law(law), from_array(noise)));
  };
  options.mechanisms.emplace_back(std::move(sites), std::move(own));
}

void add_intervention(CounterfactualOptions& options, Selector sites, nb::handle shift,
                      const nb::object& replace, bool of_old, bool fresh) {
  Intervention change{.shift = to_array(shift), .fresh = fresh};
  if (of_old) {
    change.replace = [replace](const Law& old) { return to_law(replace(from_law(old))); };
  } else if (!replace.is_none()) {
    change.replace = [law = to_law(replace)](const Law& /*old*/) { return law; };
  }
  options.interventions.emplace_back(std::move(sites), std::move(change));
}

void bind_counterfactual(nb::module_& m) {
  nb::class_<CounterfactualOptions, RerunOptions>(m, "CounterfactualOptions")
      .def(nb::init<>())
      .def_rw("draw_unaligned", &CounterfactualOptions::draw_unaligned)
      .def("add_mechanism", add_mechanism)
      .def("add_intervention", add_intervention, "sites"_a, "shift"_a, "replace"_a.none(),
           "of_old"_a, "fresh"_a);
  nb::class_<Counterfactual>(m, "Counterfactual")
      .def_ro("factual", &Counterfactual::factual)
      .def_ro("twin", &Counterfactual::twin)
      .def_prop_ro("unaligned", [](const Counterfactual& self) {
        nb::list addresses;
        for (const Address& address : self.unaligned) addresses.append(from_address(address));
        return addresses;
      });
  m.def(
      "counterfactual",
      [](const Model& model, const Model& conditioned, const Draws& posterior, const Model& twin,
         CounterfactualOptions options, const Selector* keep, nb::handle progress) {
        options.progress = to_progress(progress);
        Counterfactual found = counterfactual(model, conditioned, posterior, twin, options);
        if (keep == nullptr) return found;
        Mentions mentions;
        const Selector kept = mentions.track(*keep, "keep");
        for (Posterior* each : {&found.factual, &found.twin}) each->draws = only(each->draws, kept);
        mentions.check();
        return found;
      },
      "model"_a, "conditioned"_a, "posterior"_a, "twin"_a, "options"_a, "keep"_a.none(),
      "progress"_a.none());
}

}  // namespace

void bind_predict(nb::module_& m) {
  nb::class_<RerunOptions>(m, "RerunOptions")
      .def_rw("seed", &RerunOptions::seed)
      .def_rw("threads", &RerunOptions::threads)
      .def_rw("limits", &RerunOptions::limits);
  nb::class_<PredictOptions, RerunOptions>(m, "PredictOptions")
      .def(nb::init<>())
      .def_rw("held", &PredictOptions::held)
      .def_rw("redraw", &PredictOptions::redraw)
      .def_rw("draws", &PredictOptions::draws)
      .def_rw("keep", &PredictOptions::keep);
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
  bind_counterfactual(m);
}

}  // namespace worldfork::bindings

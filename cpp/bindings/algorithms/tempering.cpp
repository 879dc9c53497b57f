#include "worldfork/infer/tempering.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/algorithms/unlocked.hpp"
#include "bindings/convert.hpp"
#include "infer/tempering/vectors.hpp"

namespace worldfork::bindings {
namespace {

template <class Options>
nb::class_<Options> bind_options(nb::module_& m, const char* name) {
  return nb::class_<Options>(m, name)
      .def(nb::init<>())
      .def_rw("seed", &Options::seed)
      .def_rw("threads", &Options::threads)
      .def_rw("keep", &Options::keep)
      .def_rw("limits", &Options::limits)
      .def_rw("moves", &Options::moves)
      .def_rw("steps", &Options::steps);
}

}  // namespace

void bind_tempering(nb::module_& m) {
  using nb::literals::operator""_a;
  using Sequential = TemperingOptions;
  using Parallel = ParallelTemperingOptions;
  nb::enum_<TemperedMoves>(m, "TemperedMoves")
      .value("auto", TemperedMoves::Auto)
      .value("random_walk", TemperedMoves::RandomWalk)
      .value("independent", TemperedMoves::Independent)
      .value("hmc", TemperedMoves::Hamiltonian);
  bind_options<Sequential>(m, "TemperingOptions")
      .def_rw("particles", &Sequential::particles)
      .def_rw("target_ess", &Sequential::target_ess)
      .def_rw("betas", &Sequential::betas)
      .def_rw("max_stages", &Sequential::max_stages)
      .def_rw("kernel", &Sequential::kernel)
      .def_rw("waste_free", &Sequential::waste_free);
  bind_options<Parallel>(m, "ParallelTemperingOptions")
      .def_rw("draws", &Parallel::draws)
      .def_rw("warmup", &Parallel::warmup)
      .def_rw("chains", &Parallel::chains)
      .def_rw("first_chain", &Parallel::first_chain)
      .def_rw("temperatures", &Parallel::temperatures);

  m.def(
      "tempered_smc",
      [](const Model& model, Sequential options, nb::handle progress) {
        options.progress = to_progress(progress);
        return unlocked_if(model.self_contained() && options.kernel.concurrent,
                           [&] { return tempered_smc(model, options); });
      },
      "model"_a, "options"_a, "progress"_a.none());
  m.def(
      "parallel_tempering",
      [](const Model& model, Parallel options, nb::handle progress) {
        options.progress = to_progress(progress);
        options.is_interruption = is_keyboard_interrupt;
        return unlocked_if(model.self_contained(),
                           [&] { return parallel_tempering(model, options); });
      },
      "model"_a, "options"_a, "progress"_a.none());
  m.def(
      "assimilate",
      [](const Model* before, nb::handle theta, const Model& batch, Sequential options,
         nb::handle progress) {
        options.progress = to_progress(progress);
        const Array start = to_array(theta);
        auto [end, posterior] =
            unlocked_if(true, [&] { return tempering::assimilate(before, start, batch, options); });
        return std::pair(from_array(end), std::move(posterior));
      },
      "before"_a.none(), "theta"_a, "batch"_a, "options"_a, "progress"_a.none());
}

}  // namespace worldfork::bindings

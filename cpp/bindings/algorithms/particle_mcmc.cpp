#include "worldfork/infer/particle_mcmc.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/algorithms/particles.hpp"
#include "worldfork/infer/cascade.hpp"
#include "worldfork/infer/particle_gibbs.hpp"
#include "worldfork/infer/smc2.hpp"

namespace worldfork::bindings {
namespace {

/// `run(tasks, poll)` is borrowed, so that the options can be copied without the interpreter lock.
void send_nodes(IpmcmcOptions& options, nb::handle run) {
  options.run_nodes = [run](const std::vector<ChainState>& tasks, Monitor& monitor) {
    const nb::gil_scoped_acquire lock;
    const nb::object poll = nb::cpp_function([&monitor] {
      constexpr std::size_t kWait = 1'000'000;
      monitor.poll(kWait);
    });
    return nb::cast<std::vector<ChainState>>(run(nb::cast(tasks, nb::rv_policy::copy), poll));
  };
}

/// The node's result is the only chain state.
Posterior run_node(const Model& model, const SmcOptions& filter, const ChainState& task) {
  return {.draws = Draws(Ancestry(1)), .chain_states = {ipmcmc_node(model, filter, task)}};
}

}  // namespace

void bind_particle_mcmc(nb::module_& m) {
  const auto nullable = nb::for_setter(nb::arg().none());
  nb::class_<ParticleChains>(m, "ParticleChains")
      .def("__init__",
           [](ParticleChains* self) {
             new (self) ParticleChains{.is_interruption = is_keyboard_interrupt};
           })
      .def_rw("draws", &ParticleChains::draws)
      .def_rw("warmup", &ParticleChains::warmup)
      .def_rw("chains", &ParticleChains::chains)
      .def_rw("resume", &ParticleChains::resume)
      .def_rw("first_chain", &ParticleChains::first_chain)
      .def_rw("threads", &ParticleChains::threads, nullable);

  nb::class_<Smc2Options>(m, "Smc2Options")
      .def(nb::init<>())
      .def_rw("parameters", &Smc2Options::parameters)
      .def_rw("parameter_particles", &Smc2Options::parameter_particles)
      .def_rw("parameter_threshold", &Smc2Options::parameter_threshold)
      .def_rw("moves", &Smc2Options::moves)
      .def_rw("step_size", &Smc2Options::step_size, nullable);
  def_particle_method<Smc2Options>(
      m, "smc2", [](const Model& model, const SmcOptions& filter, const Smc2Options& options) {
        return smc2(model, options, filter);
      });

  nb::class_<CascadeOptions>(m, "CascadeOptions")
      .def(nb::init<>())
      .def_rw("max_particles", &CascadeOptions::max_particles, nullable);
  def_particle_method<CascadeOptions>(
      m, "particle_cascade",
      [](const Model& model, const SmcOptions& filter, const CascadeOptions& options) {
        return particle_cascade(model, filter, options);
      });

  nb::class_<PmmhOptions>(m, "PmmhOptions")
      .def(nb::init<>())
      .def_rw("parameters", &PmmhOptions::parameters)
      .def_rw("step_size", &PmmhOptions::step_size, nullable)
      .def("add_start", [](PmmhOptions& self, const nb::dict& values) {
        self.init.push_back(to_site_values(values));
      });

  def_particle_method<ParticleChains>(
      m, "pimh", [](const Model& model, const SmcOptions& filter, const ParticleChains& chains) {
        return pimh(model, filter, chains);
      });
  def_particle_method<ParticleChains, PmmhOptions>(
      m, "pmmh",
      [](const Model& model, const SmcOptions& filter, const ParticleChains& chains,
         const PmmhOptions& options) { return pmmh(model, options, filter, chains); });

  nb::class_<IpmcmcOptions>(m, "IpmcmcOptions")
      .def(nb::init<>())
      .def_rw("nodes", &IpmcmcOptions::nodes)
      .def("send_nodes", send_nodes, nb::keep_alive<1, 2>())
      .def_rw("conditional", &IpmcmcOptions::conditional, nullable);
  def_particle_method<ChainState>(m, "ipmcmc_node", run_node);
  using Gibbs = Posterior (*)(const Model&, const SmcOptions&, const ParticleChains&);
  def_particle_method<ParticleChains>(m, "particle_gibbs", static_cast<Gibbs>(particle_gibbs));
  def_particle_method<ParticleChains>(m, "pgas", static_cast<Gibbs>(pgas));
  def_particle_method<ParticleChains, IpmcmcOptions>(
      m, "ipmcmc",
      [](const Model& model, const SmcOptions& filter, const ParticleChains& chains,
         const IpmcmcOptions& options) { return ipmcmc(model, options, filter, chains); });
}

}  // namespace worldfork::bindings

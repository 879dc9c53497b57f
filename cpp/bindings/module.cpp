#include "bindings/bindings.hpp"
#include "bindings/runs/exported.hpp"
#include "bindings/runs/tap.hpp"

NB_MODULE(_core, m) {
  using namespace worldfork::bindings;
  m.doc() = "The native core of worldfork. Not a public interface.";
  // A global that holds a model, a handler or a kernel is in a cycle that lasts until the exit.
  nb::set_leak_warnings(false);
  bind_errors(m);
  bind_expr(m);
  bind_primitives(m);
  bind_law(m);
  bind_selector(m);
  bind_density(m);
  bind_model(m);
  bind_walker(m);
  bind_tap(m);
  bind_recording(m);
  bind_odeint(m);
  bind_posterior(m);
  bind_sites(m);
  bind_outside(m);
  bind_program(m);
  bind_copier(m);
  bind_frame_support(m);
  bind_canon(m);
  bind_probe(m);
  bind_trace(m);
  bind_savepoint(m);
  bind_exact(m);
  bind_gfi(m);
  bind_alteration(m);
  bind_smc(m);
  bind_online(m);
  bind_mcmc(m);
  bind_particle_mcmc(m);
  bind_hamiltonian(m);
  bind_tempering(m);
  bind_populations(m);
  bind_approximate(m);
  bind_batch(m);
  bind_block(m);
  bind_predict(m);
  bind_exported(m);
}

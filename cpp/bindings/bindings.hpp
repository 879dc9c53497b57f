// The parts of the extension module. Each binds one topic.
#pragma once

#include <nanobind/nanobind.h>

namespace worldfork::bindings {

namespace nb = nanobind;

void bind_errors(nb::module_& m);
void bind_expr(nb::module_& m);
void bind_primitives(nb::module_& m);
void bind_recording(nb::module_& m);
void bind_odeint(nb::module_& m);
void bind_law(nb::module_& m);
void bind_predict(nb::module_& m);
void bind_approximate(nb::module_& m);
void bind_batch(nb::module_& m);
void bind_block(nb::module_& m);
void bind_hamiltonian(nb::module_& m);
void bind_selector(nb::module_& m);
void bind_density(nb::module_& m);
void bind_model(nb::module_& m);
void bind_walker(nb::module_& m);
void bind_posterior(nb::module_& m);
void bind_mcmc(nb::module_& m);
void bind_smc(nb::module_& m);
void bind_tempering(nb::module_& m);
void bind_populations(nb::module_& m);
void bind_exact(nb::module_& m);
void bind_gfi(nb::module_& m);
void bind_alteration(nb::module_& m);
void bind_particle_mcmc(nb::module_& m);
void bind_sites(nb::module_& m);
void bind_outside(nb::module_& m);
void bind_program(nb::module_& m);
void bind_copier(nb::module_& m);
void bind_frame_support(nb::module_& m);
void bind_canon(nb::module_& m);
void bind_probe(nb::module_& m);
void bind_trace(nb::module_& m);
void bind_savepoint(nb::module_& m);

}  // namespace worldfork::bindings

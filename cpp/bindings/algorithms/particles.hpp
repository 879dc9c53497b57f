#pragma once

#include "bindings/algorithms/unlocked.hpp"
#include "bindings/convert.hpp"
#include "worldfork/infer/smc.hpp"

namespace worldfork::bindings {

/// Binds `method(model, filter, options...)` as `name(model, filter, progress, options...)`.
template <class... Options, class Method>
void def_particle_method(nb::module_& m, const char* name, Method method) {
  m.def(
      name,
      [method](const Model& model, SmcOptions filter, nb::handle progress,
               const Options&... options) {
        filter.progress = to_progress(progress);
        const bool native =
            model.self_contained() && filter.rejuvenate.concurrent && filter.smcp3.concurrent;
        return unlocked_if(native, [&] { return method(model, filter, options...); });
      },
      nb::arg(), nb::arg(), nb::arg().none(), ((void)sizeof(Options), nb::arg())...);
}

}  // namespace worldfork::bindings

// What tempering and inference programs share.
#pragma once

#include <optional>

#include "bindings/bindings.hpp"

namespace worldfork::bindings {

/// The worlds engine and some kernels run Python code all the time.
template <class Method>
auto unlocked_if(bool native, const Method& method) {
  std::optional<nb::gil_scoped_release> unlocked;
  if (native) unlocked.emplace();
  return method();
}

void bind_populations(nb::module_& m);

}  // namespace worldfork::bindings

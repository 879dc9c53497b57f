#pragma once

#include <optional>

#include "bindings/bindings.hpp"

namespace worldfork::bindings {

/// Calls `method`, without the interpreter lock if `native`: that is, if the model is
/// `Model::self_contained` and its kernels are `Kernel::concurrent`. Others run Python all the
/// time.
template <class Method>
auto unlocked_if(bool native, const Method& method) {
  std::optional<nb::gil_scoped_release> unlocked;
  if (native) unlocked.emplace();
  return method();
}

}  // namespace worldfork::bindings

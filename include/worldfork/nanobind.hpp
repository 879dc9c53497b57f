// C++ models in a nanobind module of your own. Link it to `worldfork::python`, from the CMake
// package in the wheel, so that it shares the library that Python has loaded.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <utility>

#include "worldfork/graph/exported.hpp"
#include "worldfork/worldfork.hpp"

#ifndef WORLDFORK_VERSION
#error "worldfork: link the module to the CMake target worldfork::python"
#endif

namespace worldfork {
namespace detail {

template <class Made, class... Arguments>
auto capsule_maker(std::function<Made(Arguments...)> make) {
  return [make = std::move(make)](Arguments... arguments) {
    auto model = std::make_unique<Exported>(exported(make(std::forward<Arguments>(arguments)...)));
    return nanobind::capsule(model.release(), Exported::kCapsuleName,
                             [](void* held) noexcept { delete static_cast<Exported*>(held); });
  };
}

}  // namespace detail

/// Defines the Python model `name`, which goes wherever a model function does. `make` takes the
/// model's arguments, and returns a function model or a `step_model` that holds copies of them: it
/// runs without the interpreter lock. `extra` is as for `module_::def`.
template <class Make, class... Extra>
void def_model(nanobind::module_& module, const char* name, Make make, const Extra&... extra) {
  const nanobind::object maker = nanobind::cpp_function(
      detail::capsule_maker(std::function(std::move(make))), nanobind::name(name), extra...);
  module.attr(name) = nanobind::module_::import_("worldfork.native")
                          .attr("NativeModel")(maker, module.attr("__name__"), WORLDFORK_VERSION);
}

}  // namespace worldfork

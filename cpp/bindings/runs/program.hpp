// A Python callable as a model of the worlds engine. All of it needs the interpreter lock.
#pragma once

#include <memory>

#include "bindings/bindings.hpp"
#include "worldfork/trace/population.hpp"
#include "worldfork/trace/program.hpp"

namespace worldfork::bindings {

/// `model(*args)`. Its results are `nb::object`s.
std::shared_ptr<const Program> python_program(nb::object model, nb::tuple args);
/// That on the worlds engine, where a change to an argument is undone and is an error. With
/// `whole`, it is a user's model, which may be simulated apart to see that it ends.
std::shared_ptr<const Model> python_model(nb::object model, nb::tuple args, bool whole);

}  // namespace worldfork::bindings

// What batched calls, awaited calls and nested inferences ask of the run that makes them.
#include <nanobind/stl/optional.h>

#include <optional>

#include "bindings/runs/execution.hpp"

namespace worldfork::bindings {
namespace {

Execution* execution() { return dynamic_cast<Execution*>(Run::current()); }

nb::object open_batches() {
  const Execution* run = execution();
  return run != nullptr ? run->open_batches() : nb::none();
}

nb::object wait_for_others() {
  if (open_batches().is_none()) return nb::none();
  Execution& run = *execution();
  run.wait_for_others();
  return run.stopped() ? run.raise_abandoned() : nb::none();
}

bool in_model_code() {
  const Run* run = Run::current();
  return run != nullptr && (run->busy_with == nullptr || run->stopped());
}

void enter_inference() {
  if (in_model_code()) Run::current()->needs_world("an inference of its own");
}

std::optional<std::uint64_t> inner_seed() {
  enter_inference();
  const Execution* run = execution();
  if (run == nullptr || !run->may_draw()) return {};
  return run->runtime().random_word();
}

}  // namespace

void bind_outside(nb::module_& m) {
  m.def("open_batches", open_batches,
        nb::sig("def open_batches() -> dict[object, typing.Any] | None"));
  m.def("wait_for_others", wait_for_others);
  m.def("in_model_code", in_model_code, "Whether a run is executing, outside effects and kernels.");
  m.def("cleaning_up", [] { return Run::current() != nullptr && Run::current()->stopped(); });
  m.def("enter_inference", enter_inference);
  m.def("inner_seed", inner_seed);
}

}  // namespace worldfork::bindings

#include "bindings/snapshot.hpp"

namespace worldfork::bindings {

Snapshot::Snapshot(const RunParts& run, Copier& copier, const FramePlan& plan, std::string& obstacle)
    : frames(run.frames.copy(copier, obstacle)), naming(run.naming), generator(nb::borrow(run.generator)) {
  if (run.slots.is_valid()) {
    // Those of the run around this inference belong to none of its worlds.
    if (PyObject* outer = PyDict_GetItem(run.slots.ptr(), Py_None)) copier.remember(outer, outer);
    slots = copier(run.slots);
  }
  if (run.variables.is_valid()) variables = copier(run.variables);
  if (copier.refusal.is_valid() && obstacle.empty()) {
    obstacle = nb::str(plan.python.attr("describe_refusal")(copier.refusal, nb::none(), 0)).c_str();
  }
  streams = copier.copied_streams;
}

void Snapshot::set_variables() const {
  if (!variables.is_valid()) return;
  for (const nb::handle pair : variables) checked(PyContextVar_Set(pair[0].ptr(), pair[1].ptr()));
}

nb::object changed_variables(nb::handle context, const FramePlan& plan) {
  // Contexts that nothing has changed compare at once. Others compare their values, which may fail.
  const int same = PyObject_RichCompareBool(context.ptr(), plan.context.ptr(), Py_EQ);
  if (same == 1) return {};
  if (same < 0) PyErr_Clear();
  return plan.python.attr("changed_variables")(context);
}

}  // namespace worldfork::bindings

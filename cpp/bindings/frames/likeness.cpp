#include "bindings/frames/likeness.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

#include "bindings/frames/copier.hpp"

namespace worldfork::bindings {
namespace {

constexpr int kDeepest = 100;

/// Those whose `__reduce__` gives their whole state.
bool is_plain_iterator(const PyTypeObject* type) {
  const std::array known{&PyRangeIter_Type, &PyListIter_Type, &PyTupleIter_Type, &PySeqIter_Type,
                         &PyEnum_Type,      &PyZip_Type,      &PyReversed_Type};
  return std::ranges::find(known, type) != known.end();
}

bool is_numpy_scalar(const PyTypeObject* type) {
  const std::string_view name = type->tp_name;
  return name.starts_with("numpy.float") || name.starts_with("numpy.int") ||
         name.starts_with("numpy.bool");
}

bool same_bytes(nb::handle a, nb::handle b) {
  return a.attr("tobytes")().equal(b.attr("tobytes")());
}

}  // namespace

bool Likeness::operator()(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (!a.is_valid() || !b.is_valid() || !a.type().is(b.type())) return false;
  const PyTypeObject* type = Py_TYPE(a.ptr());
  if (type == &PyFloat_Type) {
    return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(a.ptr())) ==
           std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(b.ptr()));
  }
  if (is_atom(a) || type == &PyRange_Type) return a.equal(b);
  if (is_numpy_scalar(type)) return same_bytes(a, b);
  if (!PyTuple_Check(a.ptr())) {
    const auto [right, fresh] = rights_.try_emplace(a.ptr(), nb::borrow(b));
    if (!fresh) return right->second.is(b);
    if (!lefts_.try_emplace(b.ptr(), nb::borrow(a)).second) return false;
  }
  const bool alike = ++depth_ < kDeepest && contents(a, b);
  --depth_;
  return alike;
}

bool Likeness::items(nb::handle a, nb::handle b) {
  const Py_ssize_t size = PySequence_Fast_GET_SIZE(a.ptr());
  if (size != PySequence_Fast_GET_SIZE(b.ptr())) return false;
  for (Py_ssize_t i = 0; i < size; ++i) {
    if (!(*this)(PySequence_Fast_GET_ITEM(a.ptr(), i), PySequence_Fast_GET_ITEM(b.ptr(), i)))
      return false;
  }
  return true;
}

bool Likeness::contents(nb::handle a, nb::handle b) {
  const PyTypeObject* type = Py_TYPE(a.ptr());
  // A named tuple has no attributes of its own.
  if (type == &PyList_Type || (PyTuple_Check(a.ptr()) && type->tp_dictoffset == 0))
    return items(a, b);
  if (type == &PyDict_Type)
    return items(checked(PyDict_Items(a.ptr())), checked(PyDict_Items(b.ptr())));
  if (type == &PyCell_Type) return (*this)(PyCell_GET(a.ptr()), PyCell_GET(b.ptr()));
  if (type == &PyFunction_Type) {
    const auto* f = reinterpret_cast<PyFunctionObject*>(a.ptr());
    const auto* g = reinterpret_cast<PyFunctionObject*>(b.ptr());
    return f->func_code == g->func_code && f->func_globals == g->func_globals &&
           (*this)(f->func_closure, g->func_closure) &&
           (*this)(f->func_defaults, g->func_defaults) &&
           (*this)(f->func_kwdefaults, g->func_kwdefaults) && (*this)(f->func_dict, g->func_dict);
  }
  if (is_plain_iterator(type)) return (*this)(a.attr("__reduce__")(), b.attr("__reduce__")());
  if (std::string_view(type->tp_name) != "numpy.ndarray" || !is_plain_array(a) ||
      !is_plain_array(b))
    return false;
  return a.attr("dtype").equal(b.attr("dtype")) && a.attr("shape").equal(b.attr("shape")) &&
         same_bytes(a, b);
}

}  // namespace worldfork::bindings

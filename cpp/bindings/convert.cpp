#include "bindings/convert.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "bindings/runs/run.hpp"
#include "bindings/runs/tap.hpp"
#include "bindings/values/expr.hpp"
#include "core/huge_pages.hpp"
#include "worldfork/core/error.hpp"
#include "worldfork/expr/arrays.hpp"

namespace worldfork::bindings {
namespace {

bool is_sequence(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

void append_name(Address& address, nb::handle name) {
  if (PyUnicode_Check(name.ptr())) {
    address.append(Part(nb::cast<std::string_view>(name)));
  } else if (PyTuple_Check(name.ptr())) {
    for (const nb::handle part : name) append_name(address, part);
  } else if (const auto mark = PyLong_Check(name.ptr()) ? std::nullopt : counter_mark(name)) {
    address.append(Part(*mark));
  } else if (PyIndex_Check(name.ptr())) {
    const Py_ssize_t number = PyNumber_AsSsize_t(name.ptr(), PyExc_OverflowError);
    if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    address.append(Part(number));
  } else {
    fail(Cause::Model, "a site's name is made of strings and integers, not ",
         nb::repr(name).c_str());
  }
}

/// The memory of a NumPy array.
class Memory {
 public:
  Memory(nb::handle array, int flags)
      : held_(PyObject_GetBuffer(array.ptr(), &view_, flags) == 0) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (held_) PyBuffer_Release(&view_);
  }
  explicit operator bool() const { return held_; }
  const Py_buffer* operator->() const { return &view_; }

 private:
  Py_buffer view_{};
  bool held_;
};

/// Nothing unless it holds the machine's own floats or integers, in C order.
std::optional<Array> copy_of(nb::handle array) {
  const Memory memory(array, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT);
  if (!memory) PyErr_Clear();
  const std::string_view format = memory ? memory->format : "";
  if (format != "d" && format != "l") return {};
  Shape shape;
  for (int axis = 0; axis < memory->ndim; ++axis) shape.push_back(memory->shape[axis]);
  if (format == "d") return Array({static_cast<const double*>(memory->buf), shape.size()}, shape);
  Array numbers = Array::uninitialised(shape, DType::Int);
  std::copy_n(static_cast<const long*>(memory->buf), shape.size(), numbers.fill_span().begin());
  return numbers;
}

std::optional<Array> listed_floats(nb::handle sequence) {
  const std::span items(PySequence_Fast_ITEMS(sequence.ptr()),
                        PySequence_Fast_GET_SIZE(sequence.ptr()));
  if (items.empty() || !std::ranges::all_of(items, [](PyObject* x) { return PyFloat_Check(x); }))
    return {};
  Array array = Array::uninitialised({std::ssize(items)});
  std::ranges::transform(items, array.fill_span().begin(),
                         [](PyObject* x) { return PyFloat_AS_DOUBLE(x); });
  return array;
}

/// The commonest values, which need no call into Python.
std::optional<Array> plain_array(nb::handle value) {
  PyObject* object = value.ptr();
  if (PyFloat_Check(object)) return Array(PyFloat_AS_DOUBLE(object));
  if (PyBool_Check(object)) return Array(object == Py_True ? 1 : 0, DType::Bool);
  if (PyLong_Check(object)) {
    double number = 0;
    if (!nb::try_cast(value, number)) fail(Cause::Data, "an integer is too large for a float");
    return Array(number, DType::Int);
  }
  const std::string_view type = Py_TYPE(object)->tp_name;
  if (type == "numpy.int64") return Array(PyFloat_AsDouble(object), DType::Int);
  if (type == "numpy.ndarray") return copy_of(value);
  return PyList_CheckExact(object) || PyTuple_CheckExact(object) ? listed_floats(value)
                                                                 : std::nullopt;
}

/// Through `worldfork._data.clean`, which gives floats and a dtype, or a nested list if it meets a
/// symbolic value.
Expr cleaned(nb::handle value) {
  const nb::object result = nb::module_::import_("worldfork._data").attr("clean")(value);
  if (PyTuple_Check(result.ptr())) {
    std::optional<Array> floats = copy_of(result[0]);
    if (!floats) floats = copy_of(result[0].attr("astype")("float64"));  // it was not aligned
    return floats.value().as(static_cast<DType>(nb::cast<int>(result[1])));
  }
  return to_expr(result);
}

template <class Element>
nb::object numpy_copy(const Array& array, const char* dtype_name) {
  static nb::handle empty, dtype;  // set under the interpreter lock, which an import may let go of
  if (!dtype) {
    const nb::object numpy = nb::module_::import_("numpy");
    empty = nb::getattr(numpy, "empty").release();
    dtype = numpy.attr("dtype")(dtype_name).release();
  }
  const Shape& shape = array.shape();
  nb::object result = shape.rank() == 1 ? empty(shape[0], dtype) : empty(from_shape(shape), dtype);
  const Memory memory(result, PyBUF_WRITABLE);
  if (!memory) throw nb::python_error();
  std::ranges::transform(array.elements(), static_cast<Element*>(memory->buf),
                         [](double x) { return static_cast<Element>(x); });
  return result;
}

/// Makes a run current, or none, while it lives.
class CurrentRun {
 public:
  explicit CurrentRun(Run* run) : before_(Run::exchange(run)) {}
  CurrentRun(const CurrentRun&) = delete;
  CurrentRun& operator=(const CurrentRun&) = delete;
  ~CurrentRun() { Run::exchange(before_); }

 private:
  Run* before_;
};

}  // namespace

Address to_address(nb::handle name) {
  Address address;
  append_name(address, name);
  return address;
}

nb::object from_address(const Address& address) {
  nb::list parts;
  for (const Part& part : address.parts()) {
    part.is_word() ? parts.append(part.word()) : parts.append(part.number());
  }
  if (parts.size() == 1 && nb::isinstance<nb::str>(parts[0])) return parts[0];
  return nb::tuple(parts);
}

Array to_array(nb::handle value) { return to_expr(value).array(); }

nb::object from_array(const Array& array) {
  // A whole-number dtype is only a label: NaN, or a negative power, leaves the value a float.
  const auto whole = [](double x) { return x == floor(x) && abs(x) < 0x1p63; };
  const bool real = array.dtype() == DType::Real || !std::ranges::all_of(array.elements(), whole);
  if (array.shape().rank() == 0) {
    if (real) return nb::float_(array[0]);
    if (array.dtype() == DType::Bool) return nb::bool_(array[0] != 0);
    return nb::int_(static_cast<std::int64_t>(array[0]));
  }
  if (real) return numpy_copy<double>(array, "float64");
  return array.dtype() == DType::Bool ? numpy_copy<bool>(array, "bool")
                                      : numpy_copy<std::int64_t>(array, "int64");
}

Shape to_shape(nb::handle shape) {
  if (!is_sequence(shape)) return to_shape(nb::make_tuple(shape));
  Shape result;
  for (const nb::handle extent : shape) {
    const Py_ssize_t length = PyNumber_AsSsize_t(extent.ptr(), PyExc_OverflowError);
    if (length == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    result.push_back(length);
  }
  return result;
}

nb::tuple from_shape(const Shape& shape) {
  nb::list extents;
  for (int axis = 0; axis < shape.rank(); ++axis) extents.append(shape[axis]);
  return nb::tuple(extents);
}

Expr to_expr(nb::handle value) {
  if (PyFloat_Check(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  if (nb::isinstance<Expr>(value)) return nb::cast<const Expr&>(value);
  if (auto array = plain_array(value)) return std::move(*array);
  if (!is_sequence(value) || nb::len(value) == 0) return cleaned(value);
  std::vector<Expr> pieces;
  pieces.reserve(nb::len(value));
  for (const nb::handle piece : value) pieces.push_back(to_expr(piece));
  // One missing value stands for a whole missing row.
  const Shape row = std::ranges::max(pieces, {}, &Expr::size).shape();
  for (Expr& piece : pieces) {
    if (piece.is_concrete() && piece.shape().rank() == 0 && std::isnan(piece.item())) {
      piece = broadcast_to(piece, row);
    }
  }
  refuse_rounded(pieces);
  return stack(pieces);
}

nb::object from_expr(const Expr& value) {
  return value.is_concrete() ? from_array(value.array()) : nb::cast(value, nb::rv_policy::copy);
}

std::vector<std::pair<Address, Array>> to_site_values(nb::handle mapping) {
  std::vector<std::pair<Address, Array>> values;
  for (const auto& [name, value] : nb::cast<nb::dict>(mapping))
    values.emplace_back(to_address(name), to_array(value));
  return values;
}

OnProgress to_progress(nb::handle callback) {
  // The handle is borrowed: the caller's frame keeps it alive while the algorithm runs.
  return [callback, caller = Run::current(),
          thread = std::this_thread::get_id()](const Progress& progress) {
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (callback.is_none()) return;
    // A site may be what polls, but the callback is the caller's code and no part of that run.
    const CurrentRun as_caller(thread == std::this_thread::get_id() ? caller : nullptr);
    callback(progress.done, progress.total);
  };
}

bool is_keyboard_interrupt(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const nb::python_error& error) {
    const nb::gil_scoped_acquire lock;
    return error.matches(PyExc_KeyboardInterrupt);
  } catch (...) {
    return false;
  }
}

}  // namespace worldfork::bindings

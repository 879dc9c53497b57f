#include "bindings/frames/copier.hpp"

#include <algorithm>
#include <new>
#include <utility>

namespace worldfork::bindings {
namespace {

/// The copier recurses on the machine stack.
constexpr int kDeepest = 5000;

void check(int status) {
  if (status < 0) throw nb::python_error();
}

constexpr Py_ssize_t kBlock = 32;

/// How many items two lists begin with that are the same objects, in whole blocks.
Py_ssize_t common_start(nb::handle a, nb::handle b) {
  const Py_ssize_t size = std::min(PyList_GET_SIZE(a.ptr()), PyList_GET_SIZE(b.ptr()));
  PyObject* const* first = PySequence_Fast_ITEMS(a.ptr());
  PyObject* const* second = PySequence_Fast_ITEMS(b.ptr());
  Py_ssize_t at = 0;
  while (at + kBlock <= size && std::equal(first + at, first + at + kBlock, second + at))
    at += kBlock;
  return at;
}

/// Unlike `set.copy`, it keeps the order in which members are visited and popped.
nb::object identical_set(nb::handle original) {
  nb::object copy = checked(PySet_New(nullptr));
  const auto* from = reinterpret_cast<PySetObject*>(original.ptr());
  auto* to = reinterpret_cast<PySetObject*>(copy.ptr());
  const auto size = static_cast<std::size_t>(from->mask) + 1;
  if (size > PySet_MINSIZE) {
    void* table = PyMem_Malloc(size * sizeof(setentry));
    if (table == nullptr) throw std::bad_alloc();
    to->table = static_cast<setentry*>(table);
  }
  for (std::size_t i = 0; i < size; ++i) {
    to->table[i] = from->table[i];
    if (to->table[i].hash != -1) Py_XINCREF(to->table[i].key);  // -1 marks a removed member
  }
  to->fill = from->fill;
  to->used = from->used;
  to->mask = from->mask;
  to->finger = from->finger;
  return copy;
}

}  // namespace

void reseed(const std::vector<Stream>& streams, Key key) {
  for (std::size_t i = 0; i < streams.size(); ++i) {
    streams[i].reseed(streams[i].generator, key.split(~i).value);
  }
}

void Copier::remember(nb::handle original, nb::handle copy) {
  copies_.try_emplace(original.ptr(), nb::borrow(original), nb::borrow(copy));
}

nb::handle Copier::copy_of(nb::handle original) const {
  const auto known = copies_.find(original.ptr());
  return known == copies_.end() ? nb::handle() : nb::handle(known->second.copy);
}

nb::object Copier::operator()(nb::handle object) {
  if (is_atom(object)) return nb::borrow(object);
  if (const nb::handle known = copy_of(object); known.is_valid()) return nb::borrow(known);
  if (rules_.is_shared(object)) return nb::borrow(object);
  nb::object copy;
  ++depth_;
  try {
    if (depth_ > kDeepest) {
      PyErr_SetString(PyExc_RecursionError, "it is nested too deeply");
      throw nb::python_error();
    }
    copy = by_rule(object, rules_.rule(object));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    if (!refusal.is_valid()) refusal = nb::borrow(error.value());
    copy = nb::borrow(object);
  }
  --depth_;
  // If the object is part of a cycle, a copy of it may have been made on the way.
  return copies_.try_emplace(object.ptr(), nb::borrow(object), std::move(copy)).first->second.copy;
}

nb::object Copier::by_rule(nb::handle object, const CopyRules::Rule& rule) {
  using enum CopyRules::Kind;
  static const nb::handle copy_name = PyUnicode_InternFromString("copy");
  static const nb::handle same_layout = PyUnicode_InternFromString("K");
  switch (rule.kind) {
    case List:
      return list(object);
    case Tuple:
      return tuple(object);
    case Dict:
      return dict(object);
    case Set:
      return set(object);
    case Cell:
      return cell(object);
    case Function:
      return function(object);
    case Method:
      return checked(PyMethod_New((*this)(PyMethod_GET_FUNCTION(object.ptr())).ptr(),
                                  (*this)(PyMethod_GET_SELF(object.ptr())).ptr()));
    case BuiltinMethod: {
      const nb::handle self = PyCFunction_GET_SELF(object.ptr());
      const nb::object owner = self.is_valid() ? (*this)(self) : nb::object();
      return owner.is(self) ? nb::borrow(object)
                            : nb::getattr(owner, nb::getattr(object, "__name__"));
    }
    case Iterator:
      return iterator(object);
    case Instance:
      return instance(object, rule.detail);
    case Array:
      if (!is_plain_array(object)) break;
      return checked(PyObject_CallMethodOneArg(object.ptr(), copy_name.ptr(), same_layout.ptr()));
    case Shared:
    case Other:
      break;
  }
  return in_python(object, rule.detail);
}

// Resampling ends a world for each fork, and the two mostly have the same past. Worlds share only
// what a fork need not copy, so the items that the ended world's list has in common can stay.
std::pair<nb::object, Py_ssize_t> Copier::same_items(nb::handle object) {
  for (nb::object& spare : rules_.spare_lists) {
    const Py_ssize_t common =
        spare.is_valid() && Py_REFCNT(spare.ptr()) == 1 ? common_start(object, spare) : 0;
    if (common == 0) continue;
    nb::object copy = std::move(spare);
    const nb::object rest = checked(PyList_GetSlice(object.ptr(), common, PY_SSIZE_T_MAX));
    check(PyList_SetSlice(copy.ptr(), common, PY_SSIZE_T_MAX, rest.ptr()));
    return {std::move(copy), common};
  }
  return {checked(PyList_GetSlice(object.ptr(), 0, PY_SSIZE_T_MAX)), 0};
}

nb::object Copier::list(nb::handle object) {
  auto [copy, settled] = same_items(object);
  remember(object, copy);
  if (PyList_GET_SIZE(copy.ptr()) >= 2 * kBlock) long_lists.push_back(copy);
  for (Py_ssize_t i = settled; i < PyList_GET_SIZE(copy.ptr()); ++i) {
    const nb::handle item = PyList_GET_ITEM(copy.ptr(), i);
    if (!is_atom(item)) check(PyList_SetItem(copy.ptr(), i, (*this)(item).release().ptr()));
  }
  return copy;
}

nb::object Copier::tuple(nb::handle object) {
  const Py_ssize_t size = PyTuple_GET_SIZE(object.ptr());
  nb::object items;
  for (Py_ssize_t i = 0; i < size; ++i) {
    const nb::handle item = PyTuple_GET_ITEM(object.ptr(), i);
    nb::object copy = (*this)(item);
    if (copy.is(item)) continue;
    if (!items.is_valid()) {
      items = checked(PyList_New(size));
      for (Py_ssize_t j = 0; j < size; ++j) {
        PyList_SET_ITEM(items.ptr(), j, Py_NewRef(PyTuple_GET_ITEM(object.ptr(), j)));
      }
    }
    check(PyList_SetItem(items.ptr(), i, copy.release().ptr()));
  }
  if (!items.is_valid()) return nb::borrow(object);
  return checked(PyTuple_Type.tp_new(Py_TYPE(object.ptr()), nb::make_tuple(items).ptr(), nullptr));
}

nb::object Copier::dict(nb::handle object) {
  nb::object copy = checked(PyDict_Copy(object.ptr()));
  remember(object, copy);
  bool same_keys = true;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; same_keys && PyDict_Next(object.ptr(), &at, &key, &value) != 0;) {
    same_keys = (*this)(key).is(key);
    if (!is_atom(value)) check(PyDict_SetItem(copy.ptr(), key, (*this)(value).ptr()));
  }
  if (same_keys) return copy;
  PyDict_Clear(copy.ptr());
  for (Py_ssize_t at = 0; PyDict_Next(object.ptr(), &at, &key, &value) != 0;) {
    check(PyDict_SetItem(copy.ptr(), (*this)(key).ptr(), (*this)(value).ptr()));
  }
  return copy;
}

nb::object Copier::set(nb::handle object) {
  nb::object copy = identical_set(object);
  remember(object, copy);
  for (const nb::handle member : object) {
    const nb::object twin = (*this)(member);
    if (twin.is(member)) continue;
    check(PySet_Discard(copy.ptr(), member.ptr()));
    check(PySet_Add(copy.ptr(), twin.ptr()));
  }
  return copy;
}

nb::object Copier::cell(nb::handle object) {
  nb::object copy = checked(PyCell_New(nullptr));
  remember(object, copy);
  if (PyObject* value = PyCell_GET(object.ptr()))
    PyCell_SET(copy.ptr(), (*this)(value).release().ptr());
  return copy;
}

nb::object Copier::bare_function(nb::handle original) {
  const auto* from = reinterpret_cast<PyFunctionObject*>(original.ptr());
  return checked(
      PyFunction_NewWithQualName(from->func_code, from->func_globals, from->func_qualname));
}

nb::object Copier::function(nb::handle object) {
  nb::object copy = bare_function(object);
  remember(object, copy);
  const auto* from = reinterpret_cast<PyFunctionObject*>(object.ptr());
  auto* to = reinterpret_cast<PyFunctionObject*>(copy.ptr());
  for (const auto field : {&PyFunctionObject::func_closure, &PyFunctionObject::func_defaults,
                           &PyFunctionObject::func_kwdefaults, &PyFunctionObject::func_dict,
                           &PyFunctionObject::func_name, &PyFunctionObject::func_doc,
                           &PyFunctionObject::func_module}) {
    if (from->*field == nullptr) continue;
    PyObject* value = (*this)(from->*field).release().ptr();
    Py_XDECREF(std::exchange(to->*field, value));
  }
  to->func_annotations = Py_XNewRef(from->func_annotations);
  return copy;
}

nb::object Copier::iterator(nb::handle object) {
  static const nb::handle reduce_name = PyUnicode_InternFromString("__reduce__");
  static const nb::handle set_state_name = PyUnicode_InternFromString("__setstate__");
  const auto parts =
      nb::borrow<nb::tuple>(checked(PyObject_CallMethodNoArgs(object.ptr(), reduce_name.ptr())));
  nb::object copy = checked(PyObject_CallObject(parts[0].ptr(), tuple(parts[1]).ptr()));
  if (parts.size() > 2 && !parts[2].is_none()) {
    checked(PyObject_CallMethodOneArg(copy.ptr(), set_state_name.ptr(), parts[2].ptr()));
  }
  return copy;
}

nb::object Copier::instance(nb::handle object, nb::handle slots) {
  PyTypeObject* type = Py_TYPE(object.ptr());
  nb::object copy = checked(type->tp_alloc(type, 0));
  remember(object, copy);
  if (type->tp_dictoffset != 0) {
    const nb::object attributes = checked(PyObject_GenericGetDict(object.ptr(), nullptr));
    // Not PyObject_GenericSetDict, which corrupts such an object on Python 3.13.
    static const nb::handle dict_name = PyUnicode_InternFromString("__dict__");
    check(PyObject_GenericSetAttr(copy.ptr(), dict_name.ptr(), (*this)(attributes).ptr()));
  }
  for (const nb::handle slot : nb::borrow<nb::tuple>(slots)) {
    const nb::object value =
        nb::steal(PyMemberDescr_Type.tp_descr_get(slot.ptr(), object.ptr(), nullptr));
    if (value.is_valid()) {
      check(PyMemberDescr_Type.tp_descr_set(slot.ptr(), copy.ptr(), (*this)(value).ptr()));
    } else {
      PyErr_Clear();  // it is empty
    }
  }
  return copy;
}

nb::object Copier::in_python(nb::handle object, nb::handle rule) {
  if (!in_python_.is_valid()) in_python_ = nb::cast(this, nb::rv_policy::reference);
  return rule(object, in_python_);
}

}  // namespace worldfork::bindings

// The native functions that rewritten code calls. They are on the path of every site, and some pass
// keywords through, so they use Python's C interface and not nanobind's dispatch.
#include <Python.h>
#include <structmember.h>

#include <array>
#include <cstddef>
#include <exception>

#include "bindings/frames/frames.hpp"
#include "bindings/runs/run.hpp"

namespace worldfork::bindings {
namespace {

using Body = PyObject* (*)(Frames&, PyObject* const*, std::size_t, PyObject*);

/// Unlike a built-in function, it does not count towards Python's recursion limit.
struct Helper {
  PyObject base;
  vectorcallfunc vectorcall;
};

template <Body kBody>
PyObject* entry(PyObject* /*self*/, PyObject* const* args, std::size_t flags,
                PyObject* keywords) noexcept {
  try {
    const Run* run = Run::current();
    if (run != nullptr && run->frames != nullptr) {
      return kBody(*run->frames, args, PyVectorcall_NARGS(flags), keywords);
    }
    PyErr_SetString(PyExc_RuntimeError, "a resumable function was called outside its run");
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyObject* call(Frames& frames, PyObject* const* args, std::size_t count, PyObject* keywords) {
  return frames.call(static_cast<int>(PyLong_AsLong(args[0])), args[1], args + 2, count - 2,
                     keywords);
}

PyObject* reenter(Frames& frames, PyObject* const* /*args*/, std::size_t /*count*/,
                  PyObject* /*keywords*/) {
  return frames.reenter();
}

PyObject* whole(Frames& frames, PyObject* const* args, std::size_t /*count*/,
                PyObject* /*keywords*/) {
  frames.histories().restore(args[0], frames.rules());
  return Py_NewRef(args[0]);
}

PyObject* length(Frames& frames, PyObject* const* args, std::size_t /*count*/,
                 PyObject* /*keywords*/) {
  const Py_ssize_t size = PyObject_Length(args[0]);
  return size < 0 ? nullptr : PyLong_FromSize_t(size + frames.histories().missing(args[0]));
}

PyObject* item(Frames& frames, PyObject* const* args, std::size_t /*count*/,
               PyObject* /*keywords*/) {
  PyObject* list = args[0];
  const auto missing = static_cast<Py_ssize_t>(frames.histories().missing(list));
  if (missing > 0 && PyLong_CheckExact(args[1])) {
    const Py_ssize_t size = missing + PyList_GET_SIZE(list);
    Py_ssize_t index = PyNumber_AsSsize_t(args[1], nullptr);
    if (index < 0) index += size;
    if (index >= missing && index < size) return Py_NewRef(PyList_GET_ITEM(list, index - missing));
    if (index >= 0 && index < missing) {
      nb::object older = frames.histories().older_item(list, index, frames.rules());
      if (older.is_valid()) return older.release().ptr();
    }
  }
  frames.histories().restore(list, frames.rules());
  return PyObject_GetItem(list, args[1]);
}

nb::dict helpers() {
  static std::array members{PyMemberDef{"__vectorcalloffset__", T_PYSSIZET,
                                        offsetof(Helper, vectorcall), READONLY, nullptr},
                            PyMemberDef{}};
  std::array slots{PyType_Slot{Py_tp_members, members.data()},
                   PyType_Slot{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                   PyType_Slot{}};
  PyType_Spec spec{"worldfork._core.FrameHelper", sizeof(Helper), 0,
                   Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
  const nb::object type = checked(PyType_FromSpec(&spec));
  nb::dict all;
  const auto add = [&](const char* name, vectorcallfunc function) {
    const nb::object helper =
        checked(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
    reinterpret_cast<Helper*>(helper.ptr())->vectorcall = function;
    all[name] = helper;
  };
  add("call", entry<call>);
  add("reenter", entry<reenter>);
  add("whole", entry<whole>);
  add("length", entry<length>);
  add("item", entry<item>);
  return all;
}

}  // namespace

void bind_frame_support(nb::module_& m) {
  m.def("frame_helpers", helpers, nb::sig("def frame_helpers() -> dict[str, typing.Any]"));
}

}  // namespace worldfork::bindings

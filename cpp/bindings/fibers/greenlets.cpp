// Greenlet saves the memory between two stack pointers, so both must be on one stack. It has no
// hook that comes before a switch, so its two methods and their twins in its C interface are
// wrapped.
#include "bindings/fibers/greenlets.hpp"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

namespace worldfork::bindings {
namespace {

thread_local FiberTurn* current_turn = nullptr;

// Positions in the table of greenlet.h.
constexpr int kType = 0;
constexpr int kThrow = 5;
constexpr int kSwitch = 6;
constexpr int kActive = 10;

void** table = nullptr;  // set once, under the interpreter lock

/// Whether it has begun and not ended.
bool is_active(nb::handle greenlet) {
  return !greenlet.is_none() &&
         reinterpret_cast<int (*)(PyObject*)>(table[kActive])(greenlet.ptr()) == 1;
}

/// Stands in for one function, whose first argument is the greenlet to switch to.
template <int kName, class... Rest>
struct Checked {
  using Function = PyObject* (*)(PyObject*, Rest...);
  static inline Function original = nullptr;

  static PyObject* call(PyObject* target, Rest... rest) {
    return FiberTurn::admits(target) ? original(target, rest...) : nullptr;
  }
  template <class Pointer>
  static void replace(Pointer& entry) {
    original = reinterpret_cast<Function>(reinterpret_cast<void (*)()>(entry));
    entry = reinterpret_cast<Pointer>(reinterpret_cast<void (*)()>(&call));
  }
};

}  // namespace

FiberTurn::FiberTurn() : outer_(std::exchange(current_turn, this)) {}

FiberTurn::~FiberTurn() { current_turn = outer_; }

void FiberTurn::watch_greenlets() {
  if (table != nullptr || PyDict_GetItemString(PyImport_GetModuleDict(), "greenlet") == nullptr)
    return;
  auto** const found = static_cast<void**>(PyCapsule_Import("greenlet._C_API", 0));
  if (found == nullptr) return PyErr_Clear();  // the name is blocked, or is another module's
  if (std::exchange(table, found) != nullptr) return;
  using Object = PyObject*;
  Checked<kSwitch, Object, Object>::replace(table[kSwitch]);
  Checked<kThrow, Object, Object, Object>::replace(table[kThrow]);
  for (PyMethodDef* method = static_cast<PyTypeObject*>(table[kType])->tp_methods;
       method->ml_name != nullptr; ++method) {
    const std::string_view name = method->ml_name;
    if (name == "switch" && method->ml_flags == (METH_VARARGS | METH_KEYWORDS)) {
      Checked<-kSwitch, Object, Object>::replace(method->ml_meth);
    } else if (name == "throw" && method->ml_flags == METH_VARARGS) {
      Checked<-kThrow, Object>::replace(method->ml_meth);
    }
  }
}

bool FiberTurn::admits(PyObject* target) noexcept {
  try {
    if (current_turn == nullptr || current_turn->can_reach(target)) return true;
    PyErr_SetString(
        nb::module_::import_("worldfork.errors").attr("ModelError").ptr(),
        "the model switches to a greenlet that began outside it or before a barrier, as "
        "gevent does when it waits, and a particle's stack cannot take part in that: "
        "make the call on another thread, or before the inference");
  } catch (nb::python_error& error) {
    error.restore();
  } catch (...) {
    PyErr_NoMemory();
  }
  return false;
}

bool FiberTurn::leaves_a_greenlet() const noexcept {
  return !own_.empty() &&
         std::ranges::any_of(std::span(own_).subspan(1),
                             [](const nb::weakref& own) { return is_active(own()); });
}

bool FiberTurn::can_reach(PyObject* target) {
  if (own_.empty()) own_.emplace_back(nb::module_::import_("greenlet").attr("getcurrent")());
  std::erase_if(own_, [](const nb::weakref& own) { return own().is_none(); });
  // One that has not begun, or has ended, leads on to its parent.
  std::vector<nb::weakref> passed;
  nb::object next = nb::borrow(target);
  for (; !next.is_none() && !is_active(next); next = next.attr("parent")) passed.emplace_back(next);
  if (std::ranges::none_of(own_, [&](const nb::weakref& own) { return own().is(next); }))
    return false;
  own_.insert(own_.end(), passed.begin(), passed.end());
  return true;
}

}  // namespace worldfork::bindings

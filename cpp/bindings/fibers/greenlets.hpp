// Keeps greenlet from switching between a fiber and another stack, which would end the process.
#pragma once

#include <vector>

#include "bindings/bindings.hpp"

namespace worldfork::bindings {

/// One turn of a fiber. While it lasts, a switch to a greenlet that began before it is an error.
class FiberTurn {
 public:
  FiberTurn();
  ~FiberTurn();
  FiberTurn(const FiberTurn&) = delete;
  FiberTurn& operator=(const FiberTurn&) = delete;

  /// Puts the check in front of greenlet's switches, once, if that module has been imported.
  static void watch_greenlets();
  /// False, with a Python error set, if the turn in progress cannot switch to `target`.
  static bool admits(PyObject* target) noexcept;

  /// Whether one that began in this turn has not ended. It will run on the fiber's stack again.
  bool leaves_a_greenlet() const noexcept;

 private:
  bool can_reach(PyObject* target);

  FiberTurn* outer_;
  std::vector<nb::weakref> own_;  // the greenlet that it runs in, and those that it has started
};

}  // namespace worldfork::bindings

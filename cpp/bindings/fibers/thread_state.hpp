// The part of CPython's thread state that belongs to one call stack. This file and its source are
// the only ones that depend on the version of Python.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace worldfork::bindings {

/// A Python call stack that takes turns with others on one thread. It has its own frames, handled
/// exceptions, recursion depth and context variables, and shares the rest: `threading.local`,
/// signals, trace and profile functions.
class ThreadState {
 public:
  /// It starts with no frames, at the caller's depth, in a copy of the caller's context. Its first
  /// Python frames go in `frames`, and its machine code runs on `stack`.
  ThreadState(std::span<std::byte> frames, std::span<std::byte> stack);
  ~ThreadState();
  ThreadState(const ThreadState&) = delete;
  ThreadState& operator=(const ThreadState&) = delete;

  /// Each is called on the outer stack, around a turn.
  void enter();
  void leave();

  bool on_own_thread() const;
  /// Whether the running frames are its own, and not those of a greenlet started on top of them.
  bool is_innermost() const;

 private:
  void exchange();
  void declare_stack() const;

  PyThreadState* thread_;
  std::uint64_t thread_id_;
  std::span<std::byte> stack_;
  const ThreadState* outer_ = nullptr;
  _PyStackChunk* root_chunk_;
  _PyErr_StackItem root_exception_{};

  // Its own values while it waits, and the outer stack's during its turn.
  _PyStackChunk* chunk_;
  PyObject** chunk_top_;
  PyObject** chunk_limit_;
  _PyErr_StackItem* exception_ = &root_exception_;
  PyObject* context_;
  int depth_;
  int tracing_ = 0;
  PyObject* trash_ = nullptr;
#if PY_VERSION_HEX < 0x030D0000
  int trash_depth_ = 0;
  _PyCFrame root_frame_{};
  _PyCFrame* frame_ = &root_frame_;
#else
  _PyInterpreterFrame* frame_ = nullptr;
#endif
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000
  int c_calls_left_ = thread_->c_recursion_remaining;
#endif
};

}  // namespace worldfork::bindings

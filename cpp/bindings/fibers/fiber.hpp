#pragma once

#include <boost/context/fiber.hpp>
#include <functional>

#include "bindings/fibers/stack.hpp"
#include "bindings/fibers/thread_state.hpp"
#include "savepoint/switch.hpp"

namespace worldfork::bindings {

/// Python code that can stop in the middle: a machine stack and a Python call stack. It stays on
/// the thread that made it, and must have run to its end, or not at all, when it is destroyed.
class Fiber {
 public:
  /// `body` must not throw.
  explicit Fiber(std::function<void()> body);

  /// Runs the body until it parks or ends. Not to be called after its end.
  void resume();
  /// From inside the body: returns from `resume`.
  void park();

  /// From outside: whether the body has started and not ended.
  bool parked() const { return static_cast<bool>(inside_); }
  /// A hint that it will soon be resumed.
  void prefetch() const;
  bool on_own_thread() const { return python_.on_own_thread(); }
  /// False inside a greenlet, which has moved part of the stack away.
  bool can_park() const { return python_.is_innermost(); }

 private:
  void start();

  std::function<void()> body_;
  Stack stack_;
  ThreadState python_;
  ExceptionState exceptions_;
  const std::byte* parked_at_ = nullptr;
  boost::context::fiber inside_;
  boost::context::fiber outside_;
};

}  // namespace worldfork::bindings

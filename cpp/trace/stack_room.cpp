#include "trace/stack_room.hpp"

#include <pthread.h>

#include <cstdint>

#include "worldfork/core/error.hpp"
#include "worldfork/trace/site.hpp"

namespace worldfork {
namespace {

struct Extent {
  void* bottom = nullptr;
  std::size_t bytes = 0;
};

Extent thread_stack() {
  Extent stack;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return stack;
  pthread_attr_getstack(&attributes, &stack.bottom, &stack.bytes);
  pthread_attr_destroy(&attributes);
  return stack;
}

}  // namespace

void check_stack_room(const Address& address, const Location& location) {
  thread_local const Extent stack = thread_stack();
  const std::uintptr_t room = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) -
                              reinterpret_cast<std::uintptr_t>(stack.bottom);
  if (room >= stack.bytes / 4) return;
  fail(Cause::Limit, describe(address, location), ": the model has filled its thread's stack of ",
       stack.bytes >> 10, " kB; bound the recursion, or write it as a loop");
}

}  // namespace worldfork

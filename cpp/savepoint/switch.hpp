// What a switch between stacks must carry besides the registers.
#pragma once

#include <cxxabi.h>

#include <cstddef>
#include <cstring>

#if defined(__SANITIZE_ADDRESS__)
#define WORLDFORK_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define WORLDFORK_ASAN
#endif
#endif

#ifdef WORLDFORK_ASAN
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#endif

namespace worldfork {

/// A thread's exceptions in flight, laid out as the Itanium C++ ABI's `__cxa_eh_globals`.
struct ExceptionState {
  void* caught = nullptr;
  unsigned int uncaught = 0;

  /// Exchanges it with the calling thread's.
  void swap(void* globals = abi::__cxa_get_globals()) {
    const ExceptionState mine = *this;
    std::memcpy(this, globals, sizeof mine);
    std::memcpy(globals, &mine, sizeof mine);
  }
};

/// Tells AddressSanitizer of one stack's switches. It is empty in other builds.
struct SanitizerStack {
#ifdef WORLDFORK_ASAN
  static constexpr bool kActive = true;

  /// Before jumping to this stack. `saved` is null when the present one will not be resumed.
  void depart(void** saved) const { __sanitizer_start_switch_fiber(saved, bottom, size); }
  /// After a jump, with what `depart` saved on this side: learns the stack that was left.
  void arrive(void* saved) { __sanitizer_finish_switch_fiber(saved, &bottom, &size); }
  /// Forgets frames that never returned.
  static void clear(const void* from, std::size_t bytes) {
    __asan_unpoison_memory_region(from, bytes);
  }
#else
  static constexpr bool kActive = false;

  void depart(void**) const {}
  void arrive(void*) {}
  static void clear(const void*, std::size_t) {}
#endif

  const void* bottom = nullptr;
  std::size_t size = 0;
};

}  // namespace worldfork

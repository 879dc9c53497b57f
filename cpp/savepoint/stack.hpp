#pragma once

#include <sys/mman.h>

#include <cstddef>

#include "worldfork/core/error.hpp"
#include "worldfork/savepoint/native.hpp"

namespace worldfork {

/// `kStackBytes` of address space above a guard. Only the pages that are touched use memory.
class NativeStack {
 public:
  NativeStack()
      : start_(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0)) {
    if (start_ != MAP_FAILED && mprotect(start_, kGuardBytes, PROT_NONE) == 0) return;
    if (start_ != MAP_FAILED) munmap(start_, kBytes);
    fail(Cause::Limit,
         "no room for another model stack: nest fewer inferences, use fewer particles, or raise "
         "vm.max_map_count or `ulimit -v`");
  }
  ~NativeStack() { munmap(start_, kBytes); }
  NativeStack(const NativeStack&) = delete;
  NativeStack& operator=(const NativeStack&) = delete;

  std::byte* top() const { return static_cast<std::byte*>(start_) + kBytes; }

 private:
  static constexpr std::size_t kGuardBytes = std::size_t{64} << 10;
  static constexpr std::size_t kBytes = kGuardBytes + kStackBytes;

  void* start_;
};

}  // namespace worldfork

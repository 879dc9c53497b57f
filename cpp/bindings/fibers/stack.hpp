// Stacks for fibers. All of this runs under the interpreter lock.
#pragma once

#include <cstddef>

namespace worldfork::bindings {

/// As much address space as a thread's stack, on loan from a pool. Only touched pages use memory.
///
/// A guard page costs two of the process's 65,530 mappings, so only the first few thousand stacks
/// keep theirs. Each of the others has one between `enter` and `leave`, while its code runs.
class Stack {
 public:
  static constexpr std::size_t kBytes = std::size_t{8} << 20U;

  Stack();
  ~Stack();
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;

  /// The lowest of `kBytes` usable bytes.
  std::byte* bottom() const { return bottom_; }
  void enter() const;
  void leave() const;
  /// It is never lent again.
  void retire() { retired_ = true; }

  static std::size_t in_use();

 private:
  std::size_t number_;
  std::byte* bottom_;
  bool retired_ = false;
};

}  // namespace worldfork::bindings

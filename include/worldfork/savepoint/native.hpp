#pragma once

#include <any>
#include <cstddef>

#include "worldfork/core/limits.hpp"
#include "worldfork/savepoint/coroutine.hpp"

namespace worldfork {

/// The size of a C++ model's stack.
inline constexpr std::size_t kStackBytes = std::size_t{8} << 20;

/// What a coroutine runs: `call(model, argument, result)`.
struct Body {
  void (*call)(const void* model, void* argument, std::any& result);
  const void* model;
  void* argument;
};

/// Thrown through an abandoned model to run its destructors. It is no `std::exception`.
struct Abandoned {};

/// Coroutines of C++ code. They take turns on one stack, whose used bytes are saved at each stop,
/// and can be copied wherever no frame has a destructor pending. Under AddressSanitizer, and on
/// processors other than x86-64, each has a stack of its own and none can be copied.
Spawn native_coroutines(Body body, const Limits& limits);

/// Whether this build can copy them.
bool stacks_can_be_copied();

}  // namespace worldfork

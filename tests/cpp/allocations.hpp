#pragma once

#include <cstddef>

namespace worldfork {

/// How many times this thread has called `operator new`.
std::size_t allocations();

}  // namespace worldfork

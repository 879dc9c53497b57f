#pragma once

#include <cstddef>

#include "worldfork/expr/array.hpp"

namespace worldfork {

/// A statistic that counts something.
inline Array counted(std::size_t count) { return {static_cast<double>(count), DType::Int}; }

}  // namespace worldfork

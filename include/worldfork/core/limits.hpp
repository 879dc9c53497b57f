#pragma once

#include <cstddef>

namespace worldfork {

/// Bounds that turn a runaway model into an error naming the setting.
struct Limits {
  std::size_t sites = 4'000'000;              ///< Sites in one run.
  std::size_t graph_nodes = 20'000'000;       ///< Operations in a recorded model.
  std::size_t fibers = 200'000;               ///< Live coroutines with a stack of their own.
  std::size_t memory = std::size_t{8} << 30;  ///< Bytes of worlds, registers or kept draws.
  /// Whether a fork that cannot be a copy may replay the run. If not, it is an error saying why.
  bool replay = true;
};

}  // namespace worldfork

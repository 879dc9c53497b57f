// Records a computation that needs a concrete law.
#pragma once

#include <functional>
#include <string>

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// Whether its family and those of its parts are `Family::concurrent`.
bool is_concurrent(const Law& law);

struct LawCall {
  std::string name;
  /// Pure and thread-safe.
  std::function<Array(const Law&, const Array&)> compute;
  /// Whether its gradient is taken as zero. Otherwise a gradient is refused.
  bool counts_as_constant = false;
};

/// `compute(law, argument)`, which has `shape`: at once if both are concrete, otherwise in each
/// lane.
Expr call_on_law(LawCall what, const Law& law, const Expr& argument, const Shape& shape);
/// Whether it, or a part, has a family with state of its own, such as a user's.
bool has_own_code(const Law& law);

}  // namespace worldfork

#include "worldfork/dist/formula.hpp"

#include <algorithm>

#include "worldfork/expr/arrays.hpp"

namespace worldfork::formula {

std::optional<bool> settled(const Expr& condition) {
  if (!condition.is_concrete()) return {};
  const auto elements = condition.array().elements();
  const auto failures = static_cast<std::size_t>(std::ranges::count(elements, 0.0));
  if (failures == elements.size()) return false;
  if (failures == 0) return true;
  return {};
}

Expr unless(const Expr& outside, const Expr& log_density) {
  if (settled(outside) != false) return where(outside, -kInfinity, log_density);
  return broadcast_to(log_density, broadcast(outside.shape(), log_density.shape()));
}

}  // namespace worldfork::formula

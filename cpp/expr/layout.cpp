#include "worldfork/expr/layout.hpp"

#include <algorithm>
#include <cstdlib>

#include "worldfork/core/error.hpp"

namespace worldfork {

Expr stack(std::initializer_list<Expr> pieces, int axis) { return stack(std::span(pieces), axis); }

Expr concatenate(std::initializer_list<Expr> pieces, int axis) {
  return concatenate(std::span(pieces), axis);
}

Expr arange(std::int64_t begin, std::int64_t end, std::int64_t step) {
  if (step == 0) fail(Cause::Data, "the step of a range must not be zero");
  const std::int64_t length = std::max<std::int64_t>(step > 0 ? end - begin : begin - end, 0);
  return begin + step * Expr(Array::range((length + std::abs(step) - 1) / std::abs(step)));
}

Expr eye(std::int64_t size) {
  const Expr index = arange(0, size);
  return (unsqueeze(index) == index).as(DType::Real);
}

Expr roll(const Expr& x, std::int64_t shift, int axis) {
  const Expr turned = move_axis(x, axis, 0);
  const std::int64_t extent = turned.shape()[0];
  return move_axis(turned[mod(arange(0, extent) - shift, extent)], 0, axis);
}

}  // namespace worldfork

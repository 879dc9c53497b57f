// Smooth bijections from unconstrained reals onto a support. Bounds may be symbolic, and may mix
// finite and infinite entries. Each function refuses a support that is not `is_transformable`.
#pragma once

#include "worldfork/dist/law.hpp"

namespace worldfork {

/// False for whole numbers, and for a continuum with atoms. A single point takes no θ.
bool is_transformable(const Support& support);

/// How many reals stand for a value of `shape`, batch axes included.
std::size_t unconstrained_size(const Support& support, const Shape& shape);

/// A value in a support, as a function of unconstrained coordinates θ.
struct Constrained {
  Expr value;
  Expr log_jacobian;  ///< A scalar: log |det ∂value/∂θ|, over the value's free coordinates.
};

/// `theta` has `unconstrained_size` elements, in any shape.
Constrained constrain(const Support& support, const Expr& theta, const Shape& shape);
/// A vector of `unconstrained_size` elements; not all finite unless `value` is in the interior.
Expr unconstrain(const Support& support, const Expr& value);

}  // namespace worldfork

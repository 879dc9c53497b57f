#pragma once

#include "graph/small_routine.hpp"
#include "worldfork/graph/odeint.hpp"

namespace worldfork {

/// A recorded `odeint`. Its operands are the initial state, the times and the parameters.
class OdeFunction : public Function {
 public:
  /// Its inputs are the state, the time and the parameters: whole, or else `unrolled`.
  virtual const Formula& slope() const = 0;
  virtual const OdeOptions& options() const = 0;
};

}  // namespace worldfork

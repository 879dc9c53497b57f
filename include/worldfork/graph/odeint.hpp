#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "worldfork/expr/expr.hpp"

namespace worldfork {

/// The solver's relative and absolute tolerances, and the most steps that it may take.
struct OdeOptions {
  double rtol = 1e-6;
  double atol = 1e-8;
  std::size_t max_steps = 20'000;
};

/// dy/dt, in the shape of `y`.
using Derivative = std::function<Expr(const Expr& y, const Expr& t)>;

/// The solution at each of `times`, along a new first axis; the first is the time of `initial`.
///
/// Given a `tape`, `derivative` is recorded once, and may use any value of that tape; the result
/// has gradients, and is NaN from where the solver fails. Otherwise a failure is an error.
Expr odeint(const std::shared_ptr<Tape>& tape, const Derivative& derivative, const Expr& initial,
            const Expr& times, const OdeOptions& options = {});

/// Solves dy/dt = `derivative(y, t, parameters)`. Latents go in `initial`, `times` and
/// `parameters`.
Expr odeint(
    const std::function<Expr(const Expr& y, const Expr& t, const Expr& parameters)>& derivative,
    const Expr& initial, const Expr& times, const Expr& parameters = {},
    const OdeOptions& options = {});

}  // namespace worldfork

"""Maximisation by SciPy's L-BFGS, of functions that are undefined in places."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from worldfork._weights import Floats


@dataclass
class Climb:
    """The best point so far, and the value after each iteration."""

    point: Floats
    value: float
    gradient: Floats
    history: list[float] = field(default_factory=list)


def climb(
    function: Callable[[Floats], tuple[Any, Any]],
    start: Floats,
    iterations: int,
    tolerance: float,
    tick: Callable[[], object],
) -> Climb:
    """Climbs from a finite start until even a restart gains no more than `tolerance`.

    `function` gives a value and a gradient. `tick` is called after each iteration.
    """
    from scipy.optimize import minimize

    best = Climb(start, *function(start))

    def loss(point: Floats) -> tuple[float, Floats]:
        value, gradient = function(point)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            # SciPy stops at an infinity. A finite wall makes its line search step back.
            return abs(float(best.gradient @ (point - best.point))) - best.value, best.gradient
        if value > best.value:
            best.point, best.value, best.gradient = point.copy(), value, gradient
        return -value, -gradient

    def note(_: object) -> None:
        best.history.append(best.value)
        tick()
        if len(best.history) > 5 and best.value - best.history[-6] <= tolerance:
            raise StopIteration

    while (left := iterations - len(best.history)) > 0:
        before, done = best.value, len(best.history)
        settings = {"maxiter": left, "maxfun": 50 * left, "maxls": 50, "ftol": 0, "gtol": 0}
        with np.errstate(all="ignore"):
            minimize(loss, best.point, jac=True, method="L-BFGS-B", callback=note, options=settings)
        if len(best.history) == done:
            best.history.append(best.value)
        if best.value - before <= tolerance:
            break
    return best

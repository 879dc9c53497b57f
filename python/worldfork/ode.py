"""Ordinary differential equations, with gradients."""

from collections.abc import Callable
from typing import Any

from worldfork import _core
from worldfork._options import count


def odeint(
    derivative: Callable[..., Any],
    initial: Any,
    times: Any,
    *args: Any,
    rtol: float = 1e-6,
    atol: float = 1e-8,
    max_steps: int = 20_000,
) -> Any:
    """Solve `dy/dt = derivative(y, t, *args)`, and give `y` at each of `times`, times first.

    `initial` is the state at `times[0]`. It, the times and whatever `derivative` uses may be
    latents. The method is adaptive Runge-Kutta 5(4), for equations that are not stiff.
    """
    steps = count("max_steps", max_steps)
    return _core.odeint(lambda y, t: derivative(y, t, *args), initial, times, rtol, atol, steps)

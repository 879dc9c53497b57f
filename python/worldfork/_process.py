"""An outside process as a model, twisted by a value estimate (Whiteley and Lee 2014).

The target is p(trajectory) exp(reward). With ψ₀ = 1, each step but the last adds the barrier factor
log ψₜ − log ψₜ₋₁, and the last adds reward − log ψ. The factors telescope, so any positive ψ leaves
the target as it is. Each ψ is stored and never computed again, so it may be noisy.

The engine never replays this model: its steps may call anything, and each is taken once.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from worldfork import _core
from worldfork._batched import batched
from worldfork._state import private_copy
from worldfork.errors import ModelError, NumericalError

Function = Callable[[Any], Any]


@dataclass(eq=False)
class Process:
    """The model that `steer` runs."""

    step: Function
    init: Any
    value: Function | None
    in_logs: bool
    reward: Function | None
    done: Function | None
    max_steps: int
    unfinished: int = 0
    """How many particles `max_steps` has cut off."""

    def __call__(self) -> Any:
        state = private_copy(self.init, "init")
        _core.factor("steer.start", 0.0)  # the particles part here, and so do generators in `init`
        steps, log_value = 0, 0.0
        _core.enter_step(steps)
        finished = self.done is not None and _awaited(self.done(state))
        while not finished:
            state = _awaited(self.step(state))
            steps += 1
            if state is None:
                raise ModelError(f"step {steps} returned None: it must return the next state")
            finished = _awaited(self.done(state)) if self.done else steps == self.max_steps
            if not finished:
                if steps == self.max_steps:
                    self.unfinished += 1
                    _core.factor("steer.max_steps", -math.inf)
                before = log_value
                if self.value is not None:
                    log_value = self._log_value(_awaited(self.value(state)), steps)
                _core.factor("steer.value", log_value - before, barrier=True)
                _core.leave_step()
                _core.enter_step(steps)
        reward = 0.0 if self.reward is None else _awaited(self.reward(state))
        _core.leave_step()
        _core.factor("steer.reward", _number("reward", reward, steps) - log_value)
        _core.deterministic("steps", steps)
        return state

    def _log_value(self, estimate: Any, steps: int) -> float:
        if self.in_logs:
            return _number("log_value", estimate, steps)
        value = _number("value", estimate, steps)
        if value < 0:
            raise NumericalError(
                f"value gave {value} after step {steps}, but it estimates exp(reward) and cannot "
                "be negative; pass a logarithm as log_value"
            )
        return math.log(value) if value > 0 else -math.inf


def _number(name: str, given: Any, steps: int) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError):
        number = math.nan
    if not number < math.inf:
        raise NumericalError(
            f"{name} gave {given!r} after step {steps}, where a number below infinity is needed"
        )
    return number


def _awaited(result: Any) -> Any:
    return _together(result) if inspect.isawaitable(result) else result


@batched
async def _together(calls: list[Awaitable[Any]]) -> list[Any]:
    """Awaits the particles' calls at once. The first failure cancels and joins the rest."""
    import asyncio

    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not (isinstance(task, asyncio.Task) and task.cancelling()):
                task.cancel()
        await asyncio.wait(tasks)

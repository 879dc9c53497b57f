"""Steering a process that is random without sites, such as a language model."""

import dataclasses
import functools
from typing import Any, Unpack

import numpy as np

from worldfork import _core, _returns
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import check_function, count
from worldfork._process import Function, Process
from worldfork.errors import LimitError, OptionError, ZeroWeightError
from worldfork.particles import ResamplingOptions, run_native
from worldfork.posterior import Posterior

_MAX_STEPS = 100


class SteerOptions(Options, ResamplingOptions, total=False):
    """The options that `steer` shares with `smc`."""

    particles: int


@algorithm
def steer(
    step: Function,
    init: Any,
    value: Function | None = None,
    reward: Function | None = None,
    done: Function | None = None,
    *,
    log_value: Function | None = None,
    max_steps: int | None = None,
    **options: Unpack[SteerOptions],
) -> Posterior:
    """Draws trajectories of a process in proportion to their probability times `exp(reward)`.

    The process needs no density, and no call of any function is ever repeated. Each may be async or
    `batched`. `post.returns[i]` is the last state of particle `i`, `post["steps"]` has their
    lengths, and `exp(post.log_evidence)` is unbiased for the mean of `exp(reward)`.

    Args:
        step: Gives the next state from a state, which it may change.
        init: The first state. Each particle starts from a copy.
        value: A positive estimate, from an unfinished state, of the `exp(reward)` to come. It
            decides where particles go, and not the target. Zero rules the state out.
        reward: The log weight of a finished state; 0 by default, and `-inf` rules it out.
        done: Whether a state is finished. Without it, every trajectory has `max_steps` steps.
        log_value: The logarithm of `value`, in its place.
        max_steps: A trajectory that is not done by then has no weight. If it is not given, one that
            is not done after 100 is an error.
        **options: `particles`, `resample_threshold`, `resampling` and the common options, as for
            `smc`.
    """
    functions = {"value": value, "log_value": log_value, "reward": reward, "done": done}
    for name, function in {"step": step, **functions}.items():
        if function is not None or name == "step":
            check_function(name, function)
    if value is not None and log_value is not None:
        raise OptionError("give value or log_value, not both")
    limit = _MAX_STEPS if max_steps is None else count("max_steps", max_steps)
    in_logs = log_value is not None
    process = Process(step, init, log_value if in_logs else value, in_logs, reward, done, limit)

    with _Steering("steer", process, (), options, SteerOptions) as run:
        run.need_concrete_values("steer")
        run.options = {**options, "share_prefix": True}
        try:
            post = run_native(_core.smc, run)
        except ZeroWeightError as error:
            if not process.unfinished:
                raise
            raise ZeroWeightError(
                f"no trajectory with any weight was done within max_steps={limit}, which cut off "
                f"{process.unfinished} particles: raise it, or make `done` true at the limit"
            ) from error
    if process.unfinished and max_steps is None:
        raise LimitError(
            f"{process.unfinished} particles were not done after {limit} steps. Set max_steps: "
            "the result then covers the trajectories that end within it"
        )
    post.stats["unfinished"] = process.unfinished
    return dataclasses.replace(post, method="steer")


class _Steering(Inference):
    def deliver(self, native: _core.Posterior) -> Posterior:
        states = functools.partial(_states, native.returns.objects)
        return dataclasses.replace(super().deliver(native), _returns=states)


def _states(states: list[Any]) -> Any:
    """One row for each particle, even if the states are tuples or dicts."""
    rows = _returns.stack([list(x) if type(x) is tuple else x for x in states])
    if isinstance(rows, np.ndarray) and rows.dtype != object:
        return rows
    return np.fromiter(states, object, len(states))

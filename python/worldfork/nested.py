"""SMC²: sequential Monte Carlo over parameters, each with a filter of its own."""

from collections.abc import Callable
from typing import Any, Literal, overload

from worldfork import _core
from worldfork._live.nested import Outer
from worldfork._live.turn import Feed
from worldfork._nesting import algorithm
from worldfork._options import count, number
from worldfork.cursors import Cursor, listed, online_smc2
from worldfork.particles import ResamplingOptions, RunOptions, run_filters
from worldfork.posterior import Posterior
from worldfork.select import Sites, to_selector

_DEFAULTS = _core.Smc2Options()


class Smc2Options(RunOptions, ResamplingOptions):
    """The options of the filters inside `smc2`."""


@overload
def smc2(
    model: Callable[..., Any], data: Feed, /, *args: Any, parameters: Sites, **options: Any
) -> Cursor: ...
@overload
def smc2(
    model: Callable[..., Any],
    /,
    *args: Any,
    parameters: Sites,
    online: Literal[True],
    **options: Any,
) -> Cursor: ...
@overload
def smc2(
    model: Callable[..., Any], /, *args: Any, parameters: Sites, **options: Any
) -> Posterior: ...
@algorithm
def smc2(
    model: Callable[..., Any],
    /,
    *args: Any,
    parameters: Sites,
    parameter_particles: int = _DEFAULTS.parameter_particles,
    parameter_threshold: float = _DEFAULTS.parameter_threshold,
    moves: int = _DEFAULTS.moves,
    step_size: float | None = None,
    online: bool = False,
    **options: Any,
) -> Posterior | Cursor:
    """Estimates the posterior and the evidence of `model(*args)`, one observation at a time.

    Each draw is a parameter particle with one run of its filter. A filter that no particle
    survives gives a zero weight. With a `feed()` among the arguments it gives a cursor, as
    `online` does, and takes that function's option `lag` too.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        parameters: Names or a selector. Every run must draw these before any other sample, and
            before any observation.
        parameter_particles: How many values of the parameters, and so filters, to keep going.
        parameter_threshold: Resample and move those when their effective sample size falls below
            this share of them.
        moves: PMMH steps of each, after a resampling.
        step_size: The standard deviation of a step in each unconstrained coordinate. By default
            the steps follow the particles' covariance.
        online: Give a cursor, for a model that waits at `stream` sites.

    The other options are those of `smc`, with `particles` counting those of each filter.
    """
    sites = listed(parameters, False)
    outer = Outer(
        parameters=to_selector(sites),
        parameter_particles=count("parameter_particles", parameter_particles),
        parameter_threshold=number("parameter_threshold", parameter_threshold),
        moves=count("moves", moves, least=0),
        step_size=None if step_size is None else number("step_size", step_size),
    )
    if online or any(isinstance(arg, Feed) for arg in args):
        return online_smc2(model, args, outer, sites, options)
    return run_filters(_core.smc2, model, args, options, Smc2Options, outer.native())

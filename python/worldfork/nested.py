"""SMC²: sequential Monte Carlo over parameters, each with a filter of its own."""

from collections.abc import Callable
from typing import Any, Unpack

from worldfork import _core
from worldfork._nesting import algorithm
from worldfork._options import count, number
from worldfork.particles import ResamplingOptions, RunOptions, run_filters
from worldfork.posterior import Posterior
from worldfork.select import Sites, to_selector

_DEFAULTS = _core.Smc2Options()


class Smc2Options(RunOptions, ResamplingOptions):
    """The options of the filters inside `smc2`."""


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
    **options: Unpack[Smc2Options],
) -> Posterior:
    """Estimates the posterior and the evidence of `model(*args)`, one observation at a time.

    Each draw is a parameter particle with one run of its filter. A filter that no particle
    survives gives a zero weight.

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

    The other options are those of `smc`, with `particles` counting those of each filter.
    """
    native = _core.Smc2Options()
    native.parameters = to_selector(parameters)
    native.parameter_particles = count("parameter_particles", parameter_particles)
    native.parameter_threshold = number("parameter_threshold", parameter_threshold)
    native.moves = count("moves", moves, least=0)
    native.step_size = None if step_size is None else number("step_size", step_size)
    return run_filters(_core.smc2, model, args, options, Smc2Options, native)

"""Markov chains whose every step runs a particle filter."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from worldfork import _core
from worldfork._chains import LengthOptions, Start, configure_lengths, starts
from worldfork._inference import Inference
from worldfork._nesting import algorithm
from worldfork._options import number
from worldfork._resuming import resumable
from worldfork._spread.chains import spreads_chains
from worldfork.particles import ResamplingOptions, RunOptions, run_native
from worldfork.posterior import Posterior
from worldfork.select import Sites, to_selector


class ParticleChainOptions(RunOptions, LengthOptions):
    """The options that every particle MCMC method takes."""


class MarginalOptions(ParticleChainOptions, ResamplingOptions):
    """Those of `pmmh` and `pimh`, whose filters resample as `smc` does."""


@algorithm
@resumable
@spreads_chains
def pmmh(
    model: Callable[..., Any],
    /,
    *args: Any,
    parameters: Sites,
    step_size: float | None = None,
    init: Start | Sequence[Start] | None = None,
    **options: Unpack[MarginalOptions],
) -> Posterior:
    """Samples `model(*args)` by particle marginal Metropolis-Hastings.

    A random walk moves the parameters, and a particle filter integrates over the other latents.
    Each draw is a whole run, states included. A proposal that no particle survives is rejected.
    Ctrl-C stops the chains and returns the draws so far.

    `post.stats` holds each draw's `accepted` and `lp`, the filter's estimate of the log density of
    the parameters and the data; `acceptance_rate`; and `invalid`, the particles that met an invalid
    parameter and so had no weight.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        parameters: The samples to move, as names or a selector. Every run must reach them.
        step_size: The standard deviation of a step in each unconstrained coordinate. By default
            the steps' covariance is learnt in warm-up.
        init: Starting values of parameters by name, or a list of them with one for each chain. The
            others come from a first filter that draws them.

    Keyword Args:
        particles: In each filter; 1,000 by default.
        draws: Kept from each chain; 1,000 by default.
        warmup: Steps before that; 1,000 by default.
        chains: 4 by default.
        resume: An earlier result, or one from `load`, whose chains go on with their options.
        threads: An upper limit, by default the processors available. It never changes the draws.
        executor: A `concurrent.futures` executor for the chains. It never changes the draws.
        progress: As for `smc`, counting the steps of all chains.

    The other options are those of `smc`.
    """
    native = _core.PmmhOptions()
    native.parameters = to_selector(parameters)
    native.step_size = None if step_size is None else number("step_size", step_size)
    if init is not None:
        for start in starts(
            init, options.get("chains", _core.ParticleChains().chains), options.get("seed")
        ):
            native.add_start(dict(start))
    return run_chains(_core.pmmh, model, args, options, MarginalOptions, native)


@algorithm
@resumable
@spreads_chains
def pimh(model: Callable[..., Any], /, *args: Any, **options: Unpack[MarginalOptions]) -> Posterior:
    """Samples `model(*args)` by particle independent Metropolis-Hastings.

    Each step proposes one run of a new filter, and accepts it by the ratio of the filters'
    evidence. It takes the keyword options of `pmmh`.
    """
    return run_chains(_core.pimh, model, args, options, MarginalOptions)


def run_chains(
    method: Callable[..., _core.Posterior],
    model: Callable[..., Any],
    args: tuple[Any, ...],
    options: Mapping[str, Any],
    allowed: Any,
    *own: object,
) -> Posterior:
    """As `run_filters`, for a method that takes the chains' options before its own."""
    chains = _core.ParticleChains()
    with Inference(method.__name__, model, args, options, allowed) as run:
        configure_lengths(chains, run)
        return run_native(method, run, chains, *own)

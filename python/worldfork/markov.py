"""Markov chains over the runs of a model, whose structure may be random."""

from collections.abc import Callable
from typing import Any, Unpack

from worldfork import _core
from worldfork._chains import CommonOptions, configure
from worldfork._inference import Inference
from worldfork._nesting import algorithm
from worldfork._options import count, native_kernel
from worldfork._resuming import resumable
from worldfork._spread.chains import spreads_chains
from worldfork.kernels import Kernel
from worldfork.posterior import Posterior


@algorithm
@resumable
@spreads_chains
def mh(
    model: Callable[..., Any], /, *args: Any, thin: int = 1, **options: Unpack[CommonOptions]
) -> Posterior:
    """Samples `model(*args)`, choosing and tuning a kernel for each site.

    A step updates every latent once. Ctrl-C stops the chains and returns the draws so far.
    `post.stats` holds each draw's `lp` and `acceptance_rate`, and the counts `proposals` and
    `invalid_proposals`.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        thin: Steps for each draw.

    Keyword Args:
        draws: Kept from each chain; 1,000 by default.
        warmup: Steps that tune each chain before that; 1,000 by default.
        chains: 4 by default.
        resume: An earlier result, or one from `load`, whose chains go on with their options.
        init: Starting values by name, a list of them with one for each chain, or a `Posterior` to
            draw them from. Other latents start from their priors.
        keep: The sites that the result holds, as names or a selector; all by default.
        seed: Whatever `numpy.random.default_rng` takes.
        threads: An upper limit, by default the processors available. It never changes the draws.
        executor: A `concurrent.futures` executor for the chains. It never changes the draws.
        progress: True or False for a bar on stderr, by default shown on long runs; or a function
            of the steps done and their total.
        engine: "graph", "worlds", or by default the graph if the model can be recorded.
        limits: Bounds on sites, memory and more.
        world: A `wf.worlds.World`, of which each run gets its own copy.
        budget: What `wf.spend` may charge: amounts by name, or a `wf.worlds.Budget`.
    """
    return _run("mh", model, args, None, thin, options)


@algorithm
@resumable
@spreads_chains
def mcmc(
    model: Callable[..., Any],
    /,
    *args: Any,
    kernel: Kernel,
    thin: int = 1,
    **options: Unpack[CommonOptions],
) -> Posterior:
    """Samples `model(*args)` by steps of a kernel from `wf.kernels`. It takes `mh`'s options."""
    return _run("mcmc", model, args, native_kernel("kernel", kernel), thin, options)


def _run(
    method: str,
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kernel: Kernel | None,
    thin: int,
    options: CommonOptions,
) -> Posterior:
    with Inference(method, model, args, options, CommonOptions) as run:
        native = _core.McmcOptions()
        configure(native, run)
        native.thin = count("thin", thin)
        prepared = run.prepare(moves=True)
        with prepared.guard():
            result = _core.mcmc(prepared.native, kernel, native, run.progress)
        return run.deliver(result)

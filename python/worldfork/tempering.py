"""Methods that go from the prior to the posterior by raising the likelihood to a power."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from worldfork import _core
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import choice, count, native_kernel, number
from worldfork._spread.chains import spreads_chains
from worldfork.compiler import Prepared
from worldfork.errors import OptionError, UnsupportedError
from worldfork.kernels import Kernel
from worldfork.posterior import Posterior

Moves: TypeAlias = Literal["auto", "random_walk", "independent", "hmc"]


class PopulationOptions(Options, total=False):
    """The options that `tempered_smc` and `coreset_smc` share."""

    particles: int
    target_ess: float | None
    moves: Moves
    steps: int | None
    waste_free: int | None
    max_stages: int


@algorithm
def tempered_smc(
    model: Callable[..., Any],
    /,
    *args: Any,
    betas: ArrayLike | None = None,
    kernel: Kernel | None = None,
    **options: Unpack[PopulationOptions],
) -> Posterior:
    """Takes particles from the prior of `model(*args)` to its posterior, and gives the evidence.

    Each stage raises the power β of the likelihood, resamples and moves. Any model with a proper
    prior will do; a `dist.Block` starts from its sampler. `post.stats` holds the ladder `betas`,
    from 0; each stage's `ess_history`, `acceptance` and `steps`; `log_evidence_se`; and
    `stagewise_log_evidence`, the product over the stages, which bridge sampling may have replaced.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        betas: A fixed ladder that rises to 1, in place of `target_ess`.
        kernel: One from `wf.kernels`, to move the particles as complete runs of the model.

    Keyword Args:
        particles: 1,000 by default.
        target_ess: The share of the effective sample size that each stage keeps; 0.5 by default.
        moves: "random_walk", "independent" or "hmc", each shaped by the population. By default
            they are chosen by their acceptance. The last two need a recordable, continuous model.
        steps: Rounds of moves at each stage; by default, until the particles forget where they
            stood. With `waste_free`, it is the rounds between a chain's states.
        waste_free: A length that divides `particles`: each stage runs chains of that many states,
            and keeps them all.
        max_stages: More is a `LimitError`; 1,000 by default.
        keep: The sites that the result holds, as names or a selector; all by default.
        seed: Whatever `numpy.random.default_rng` takes.
        threads: An upper limit, by default the processors available. It never changes the result.
        progress: True or False for a bar on stderr, by default shown on long runs; or a function
            of the stages done.
        engine: "graph", "worlds", or by default the graph if the model can be recorded.
        limits: Bounds on sites, memory and more.
        world: A `wf.worlds.World`, of which each run gets its own copy.
        budget: What `wf.spend` may charge: amounts by name, or a `wf.worlds.Budget`.
    """
    with Inference("tempered_smc", model, args, options, PopulationOptions, "stage") as run:
        native = population_options(run)
        if betas is not None:
            if np.ndim(betas) != 1 or not np.size(betas):
                raise OptionError(f"betas must be a sequence that rises to 1, not {betas!r}")
            native.betas = [number("betas", beta) for beta in np.asarray(betas)]
        if kernel is not None:
            native.kernel = native_kernel("kernel", kernel)
        prepared = run.prepare(moves=kernel is not None)
        if not prepared.movable and not _has_density(prepared):
            prepared = run.prepare(moves=True)
        return _sample(run, _core.tempered_smc, native)


@algorithm
@spreads_chains
def parallel_tempering(
    model: Callable[..., Any],
    /,
    *args: Any,
    draws: int = 1000,
    warmup: int = 1000,
    chains: int = 4,
    temperatures: int | None = None,
    moves: Moves = "auto",
    steps: int = 1,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """Samples `model(*args)` by non-reversible parallel tempering, and estimates the evidence.

    Ctrl-C stops the chains and returns the draws so far. `post.stats` holds, as means over the
    chains, the ladder `betas`, each pair's swap `rejection`, their sum `barrier` and the
    `acceptance` of moves at each rung above the first; the total of `round_trips` from the prior to
    the posterior and back; `chain_log_evidence`, `log_evidence_se` and each draw's `lp`.

    Args:
        model: A function, or the result of `compile`. It must have a proper prior and continuous
            latents, and be recordable unless every latent is a `dist.Block` with a sampler.
        *args: Its arguments, which it must not change.
        draws: Kept from each chain, one a scan.
        warmup: Scans that tune each chain's ladder and moves before that.
        chains: Independent ladders.
        temperatures: The rungs of each; by default, as many as the model is found to need.
        moves: As for `tempered_smc`.
        steps: Rounds of moves in each scan.
        executor: A `concurrent.futures` executor for the chains. It never changes the draws.
        **options: `keep`, `seed`, `threads`, `progress`, `engine` and `limits`.
    """
    with Inference("parallel_tempering", model, args, options, unit="scan") as run:
        native = _core.ParallelTemperingOptions()
        run.configure(native)
        native.draws, native.chains = count("draws", draws), count("chains", chains)
        native.warmup, native.steps = count("warmup", warmup, least=0), count("steps", steps)
        native.moves = choice("moves", moves, _core.TemperedMoves)
        if temperatures is not None:
            native.temperatures = count("temperatures", temperatures, least=2)
        run.prepare()
        return _sample(run, _core.parallel_tempering, native)


def population_options(run: Inference) -> _core.TemperingOptions:
    """The native form of a call's `PopulationOptions`."""
    native = _core.TemperingOptions()
    run.configure(native)
    for name in ("particles", "steps", "waste_free", "max_stages"):
        if (value := run.options.get(name)) is not None:
            setattr(native, name, count(name, value))
    if (share := run.options.get("target_ess")) is not None:
        native.target_ess = number("target_ess", share)
    native.moves = choice("moves", run.options.get("moves", "auto"), _core.TemperedMoves)
    return native


def _has_density(prepared: Prepared) -> bool:
    try:
        prepared.native.density()
    except UnsupportedError:
        return False
    return True


def _sample(run: Inference, method: Callable[..., _core.Posterior], native: object) -> Posterior:
    try:
        with run.prepared.guard():
            result = method(run.prepared.native, native, run.progress)
    except UnsupportedError as error:
        if run.prepared.refusal is None or "density, " not in str(error):
            raise
        raise UnsupportedError(f"{error}.\n{run.prepared.refusal}") from None
    return run.deliver(result)

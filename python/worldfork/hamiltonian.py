"""Markov chains that follow gradients: NUTS and plain Hamiltonian Monte Carlo."""

from collections.abc import Callable
from typing import Any, Literal, Unpack

from worldfork import _core
from worldfork._chains import CommonOptions, configure
from worldfork._inference import Inference
from worldfork._nesting import algorithm
from worldfork._options import choice, count, number
from worldfork._resuming import resumable
from worldfork._spread.chains import spreads_chains
from worldfork.errors import RecordingError, UnsupportedError
from worldfork.posterior import Posterior


class ChainOptions(CommonOptions, total=False):
    """The options that `nuts` and `hmc` share."""

    target_accept: float | None
    step_size: float | None
    metric: Literal["auto", "diagonal", "low_rank", "dense", "unit"]
    schedule: Literal["overlapping", "stan"]


@algorithm
@resumable
@spreads_chains
def nuts(
    model: Callable[..., Any],
    /,
    *args: Any,
    max_depth: int | None = None,
    **options: Unpack[ChainOptions],
) -> Posterior:
    """Samples the continuous latents of `model(*args)` with the No-U-Turn sampler.

    Discrete latents, if there are any, move between its transitions as in `mh`.

    Ctrl-C stops the chains and returns the draws so far. `post.stats` holds each draw's `lp`,
    `acceptance_rate`, `step_size`, `tree_depth`, `n_steps`, `diverging`, `energy` and
    `reached_max_treedepth`, each chain's `metric`, and the counts `divergences` and `leapfrogs`.

    Args:
        model: A function, or the result of `compile`. It must be recordable, unless every latent
            is a `dist.Block`.
        *args: Its arguments, which it must not change.
        max_depth: The most doublings of a trajectory; 10 by default.

    Keyword Args:
        draws: Kept from each chain; 1,000 by default.
        warmup: Transitions that tune each chain before that; 1,000 by default.
        chains: 4 by default.
        resume: An earlier result, or one from `load`, whose chains go on with their options.
        init: Starting values by name, a list of them with one for each chain, or a `Posterior` to
            draw them from. Other latents start at random.
        keep: The sites that the result holds, as names or a selector; all by default.
        target_accept: The mean acceptance that the step size is tuned to. By default it is 0.8,
            and higher where warm-up meets divergences or a far from Gaussian shape.
        step_size: A fixed step size, in the metric's whitened coordinates.
        metric: The form of the mass matrix. By default each chain chooses among "diagonal",
            "low_rank" and "dense"; "unit" is the identity.
        schedule: "overlapping" refits the metric often, from draws and gradients; "stan" follows
            Stan.
        seed: Whatever `numpy.random.default_rng` takes.
        threads: An upper limit, by default the processors available. It never changes the draws.
        executor: A `concurrent.futures` executor for the chains. It never changes the draws.
        progress: True or False for a bar on stderr, by default shown on long runs; or a function
            of the transitions done and their total.
        engine: "graph", "worlds", or by default the graph if the model can be recorded.
        limits: Bounds on sites, memory and more.
    """
    native = _core.HamiltonianOptions()
    if max_depth is not None:
        native.max_depth = min(count("max_depth", max_depth), 2**31 - 1)
    return _run(_core.nuts, model, args, native, options)


@algorithm
@resumable
@spreads_chains
def hmc(
    model: Callable[..., Any],
    /,
    *args: Any,
    steps: int | None = None,
    **options: Unpack[ChainOptions],
) -> Posterior:
    """Samples `model(*args)` by Hamiltonian Monte Carlo with `steps` leapfrog steps, by default 10.

    It takes the keyword options of `nuts`. A tuned step size is jittered by up to half.
    """
    native = _core.HamiltonianOptions()
    if steps is not None:
        native.steps = count("steps", steps)
    return _run(_core.hmc, model, args, native, options)


def _run(
    method: Callable[..., _core.Posterior],
    model: Callable[..., Any],
    args: tuple[Any, ...],
    native: _core.HamiltonianOptions,
    options: ChainOptions,
) -> Posterior:
    with Inference(method.__name__, model, args, options, ChainOptions, "draw") as run:
        configure(native, run)
        _configure(native, options)
        return _named_metrics(run.deliver(_on_some_engine(method, run, native)))


def _on_some_engine(
    method: Callable[..., _core.Posterior], run: Inference, native: _core.HamiltonianOptions
) -> _core.Posterior:
    prepared = run.prepare()
    try:
        return _sample(method, run, native)
    except UnsupportedError as error:
        if run.engine != "auto" or prepared.movable:
            raise
        # Discrete latents decide which others a run has, which only the worlds engine can move.
        run.prepare("worlds")
        try:
            return _sample(method, run, native)
        except UnsupportedError:
            raise UnsupportedError(
                f"{str(error).rpartition(': ')[0]}: draw it before the branch, or use wf.mh or a "
                "particle method"
            ) from None


def _sample(
    method: Callable[..., _core.Posterior], run: Inference, native: _core.HamiltonianOptions
) -> _core.Posterior:
    prepared = run.prepared
    with prepared.guard():
        try:
            return method(prepared.native, native, run.progress)
        except UnsupportedError as error:
            if prepared.refusal is None:
                raise
            raise RecordingError(f"{error}.\n{prepared.refusal}") from None


def _configure(native: _core.HamiltonianOptions, options: ChainOptions) -> None:
    native.target_accept = _real("target_accept", options.get("target_accept"))
    native.step_size = _real("step_size", options.get("step_size"))
    native.metric = choice("metric", options.get("metric", "auto"), _core.MetricKind)
    native.schedule = choice("schedule", options.get("schedule", "overlapping"), _core.Schedule)


def _real(option: str, value: object) -> float | None:
    return None if value is None else number(option, value)


def _named_metrics(posterior: Posterior) -> Posterior:
    if (kinds := posterior.stats.get("metric")) is not None:
        posterior.stats["metric"] = [_core.MetricKind(int(kind)).name for kind in kinds]
    return posterior

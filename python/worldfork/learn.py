"""Learned proposals: traces as arrays, and two ways to train a guide on them.

The guide lives in PyTorch, JAX or any other host, which does the differentiating. Inference
compilation is from Le, Baydin and Wood (2017), and reweighted wake-sleep from Bornschein and Bengio
(2015). Below, x is the latents, y the observations, p the model and q the guide.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, SupportsFloat, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldfork import _core, select
from worldfork._approximate.runs import impossible, posterior_of, run_batch
from worldfork._approximate.weights import Weighing
from worldfork._inference import Inference, Options
from worldfork._options import count
from worldfork._weights import Floats, effective_size, normalised
from worldfork.errors import DataError, OptionError
from worldfork.posterior import Posterior, values_of
from worldfork.select import Name, parts_of

__all__ = [
    "Guide",
    "Proposal",
    "Traces",
    "importance",
    "inference_compilation",
    "propose",
    "simulate",
    "wake_sleep",
]

Model: TypeAlias = Callable[..., Any]
Proposal: TypeAlias = Mapping[Any, tuple[ArrayLike, ArrayLike]]
"""Latents by name, each with its drawn values and their log q, runs first."""


@dataclass(frozen=True, eq=False)
class Traces:
    """A batch of runs. As in a `Posterior`, arrays have runs first and stack families."""

    values: dict[Name, NDArray[Any]]
    """The latents and deterministic sites."""
    observed: dict[Name, NDArray[Any]]
    """The observations, real or simulated. A missing one is NaN."""
    log_p: Floats
    """log p(x, y)."""
    log_q: Floats
    """The log density of whatever was drawn. In a simulation it equals `log_p`."""
    weights: Floats
    """In proportion to p / q, with a sum of one."""
    args: tuple[Any, ...]
    """The model's arguments."""

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def ess(self) -> float:
        """The effective sample size."""
        return effective_size(self.weights)


class Guide(Protocol):
    """A trainable proposal q(x | y)."""

    def propose(self, rng: "np.random.Generator", size: int, /, *args: Any) -> Proposal:
        """Draws `size` sets of latents for the model's arguments. Others come from their priors.

        The log q of a family has an entry for each site, since a run may not reach them all.
        """

    def update(self, traces: Traces, /) -> SupportsFloat:
        """Takes one step down the loss -Σ weights × log q(values | observed), and returns it."""


def simulate(
    model: Model, /, *args: Any, particles: int = 1000, **options: Unpack[Options]
) -> Traces:
    """Runs of `model(*args)` with the observations drawn afresh, and latents from their priors."""
    with Inference("simulate", model, args, options) as run:
        _refuse_keep(run)
        return _simulated(run, count("particles", particles), _begin(run))


def propose(
    model: Model, /, *args: Any, guide: Guide, particles: int = 1000, **options: Unpack[Options]
) -> Traces:
    """Runs of `model(*args)` on its own data, with latents from `guide`."""
    with Inference("propose", model, args, options) as run:
        _refuse_keep(run)
        return _proposed(run, guide, count("particles", particles), _begin(run))


def importance(
    model: Model, /, *args: Any, guide: Guide, particles: int = 1000, **options: Unpack[Options]
) -> Posterior:
    """The posterior of `model(*args)`, by importance sampling from `guide`.

    `post.stats` has each draw's `log_weight`, their `ess` and `pareto_k`.
    """
    with Inference("importance", model, args, options) as run:
        batch, log_q = _guided(run, guide, count("particles", particles), _begin(run), False)
        log_weights = batch.log_weight - log_q
        weighing = Weighing.of(log_weights)
        native = posterior_of(run, batch, weighing.weights)
        native.add_stat("log_weight", log_weights, True)
        weighing.report(native, [])
        return run.deliver(native)


def inference_compilation(
    model: Model,
    /,
    *args: Any,
    guide: Guide,
    steps: int = 1000,
    particles: int = 128,
    **options: Unpack[Options],
) -> Floats:
    """Trains `guide` on simulations of `model(*args)`, and returns the loss at each step.

    The data among the arguments give only the shapes of the observations.
    """
    with Inference("inference_compilation", model, args, options) as run:
        _refuse_keep(run)
        steps, particles = count("steps", steps), count("particles", particles)
        rng, run.tick.total, losses = _begin(run), steps, []
        for _ in range(steps):
            losses.append(float(_method(guide, "update")(_simulated(run, particles, rng))))
            run.tick()
        return np.array(losses)


def wake_sleep(
    model: Model,
    datasets: Sequence[tuple[Any, ...]],
    /,
    *,
    guide: Guide,
    update_model: Callable[[Traces], object] | None = None,
    sleep: bool = True,
    steps: int = 1000,
    particles: int = 128,
    **options: Unpack[Options],
) -> Floats:
    """Trains `guide` on real data by reweighted wake-sleep; returns each step's log evidence.

    Args:
        model: A function.
        datasets: Tuples of its arguments. Each step takes one at random.
        guide: It is updated on the weighted runs that it proposes.
        update_model: Given those runs too, it takes a step up Σ weights × log p(values, observed)
            in parameters that the model reads.
        sleep: Also update the guide on a simulation at each step.
        steps: How many.
        particles: Runs in each update. The bias of its gradient falls as their inverse.
        **options: Those of every algorithm, except `keep`.
    """
    with Inference("wake_sleep", model, (), options) as run:
        _refuse_keep(run)
        steps, particles = count("steps", steps), count("particles", particles, least=2)
        if not (len(datasets) and all(isinstance(args, tuple) for args in datasets)):
            raise OptionError("datasets must be a list of argument tuples, such as [(y1,), (y2,)]")
        rng, run.tick.total = np.random.default_rng(run.seed), steps
        update, prepared, evidence = _method(guide, "update"), {}, []
        for index in rng.integers(len(datasets), size=steps):
            run.args = datasets[index]
            if update_model or index not in prepared:  # a recording holds the old parameters
                prepared[index] = run.prepare()
            run.prepared = prepared[index]
            with run.prepared.guard():
                traces = _proposed(run, guide, particles, rng)
                dream = _simulated(run, particles, rng) if sleep else None
            update(traces)
            if dream is not None:
                update(dream)
            if update_model:
                update_model(traces)
            evidence.append(normalised(traces.log_p - traces.log_q)[1])
            run.tick()
        return np.array(evidence)


def _begin(run: Inference) -> "np.random.Generator":
    run.enter_context(run.prepare().guard())
    return np.random.default_rng(run.seed)


def _refuse_keep(run: Inference) -> None:
    if run.keep is not None:
        raise OptionError(f"{run.method} has no option 'keep': traces hold every site")


def _method(guide: Guide, name: str) -> Any:
    if not callable(method := getattr(guide, name, None)):
        raise OptionError(
            f"guide needs a method {name!r}, as in wf.learn.Guide; {guide!r} has none"
        )
    return method


def _simulated(run: Inference, size: int, rng: "np.random.Generator") -> Traces:
    request = _core.BatchRequest(simulate=True, complete=True, observations=True)
    batch = run_batch(run, request, size, rng)
    assert batch is not None
    return _traces(run, batch, batch.log_proposal, batch.log_proposal)


def _proposed(run: Inference, guide: Guide, size: int, rng: "np.random.Generator") -> Traces:
    batch, log_q = _guided(run, guide, size, rng, True)
    log_p = np.where(batch.log_weight > -np.inf, batch.log_prior + batch.log_likelihood, -np.inf)
    log_q = log_q + np.where(batch.log_weight > -np.inf, batch.log_proposal, 0)
    return _traces(run, batch, log_p, log_q)


def _sites(batch: _core.Batch, where: _core.Selector) -> dict[Name, NDArray[Any]]:
    draws = batch.posterior([], where).draws
    return {name: values_of(draws, name) for name in draws.names}


def _traces(run: Inference, batch: _core.Batch, log_p: Floats, log_q: Floats) -> Traces:
    values, weights = _sites(batch, ~select.kind("observe")), normalised(log_p - log_q)[0]
    return Traces(
        values, _sites(batch, select.kind("observe")), log_p, log_q, weights, run.prepared.args
    )


def _guided(
    run: Inference, guide: Guide, size: int, rng: "np.random.Generator", observations: bool
) -> tuple[_core.Batch, Floats]:
    """The runs, and the guide's log q of the sites that each reached."""
    proposal = _method(guide, "propose")(rng, size, *run.prepared.args)
    if not isinstance(proposal, Mapping):
        raise OptionError(f"a guide proposes a dict of name to (values, log_q), not {proposal!r}")
    request = _core.BatchRequest(complete=True, observations=observations)
    terms = {}
    for name, pair in proposal.items():
        for address, values, log_q in _members(name, pair, size):
            request.give(address, values, False)
            terms[address] = name, log_q
    batch = run_batch(run, request, size, rng)
    assert batch is not None
    if batch.log_weight.max() == -np.inf:
        raise impossible(batch, "the guide")

    total, unused = np.zeros(size), set(proposal)
    for address, is_sample, lanes, _ in batch.columns:
        if is_sample and address in terms:
            name, log_q = terms[address]
            total[lanes] += log_q[lanes]
            unused.discard(name)
    for name in unused:
        raise OptionError(
            f"the guide proposes {name!r}, which is a latent of no run. "
            "For a family, log_q needs an entry for each site"
        )
    return batch, total


def _members(name: Name, pair: Any, size: int) -> list[tuple[Any, Any, Floats]]:
    """What a name may stand for: one site, or a family along the second axis."""
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise OptionError(f"the guide must give a pair (values, log_q) for {name!r}")
    values, log_q = (np.asarray(part, np.float64) for part in pair)
    if log_q.shape[:1] != (size,) or values.shape[: log_q.ndim] != log_q.shape:
        raise DataError(
            f"the guide gave {name!r} values of shape {values.shape} and a log_q of shape "
            f"{log_q.shape}: both must start with the {size} runs, and agree after that"
        )
    if not (np.isfinite(values).all() and np.isfinite(log_q).all()):
        raise DataError(f"the guide gave {name!r} a value or a log_q that is not finite")
    stem, sites = parts_of(name), log_q.shape[1:2] or (0,)
    parts = [((*stem, t), values[:, t], log_q[:, t]) for t in range(sites[0])]
    return [(a, x, q.reshape(size, -1).sum(1)) for a, x, q in [(name, values, log_q), *parts]]

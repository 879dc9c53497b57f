"""Exact inference for finite models."""

import contextlib
from collections.abc import Callable
from typing import Any

from worldfork import _core
from worldfork._frames import replay_only
from worldfork._guard import Guard
from worldfork._options import Engine, Seed, count, native_seed
from worldfork._progress import Callback, Progress, ProgressBar
from worldfork._reach import Reach
from worldfork.compiler import Prepared, prepare
from worldfork.errors import OptionError, UnsupportedError
from worldfork.posterior import Posterior, deliver
from worldfork.savepoint import Policy
from worldfork.select import Sites, to_selector


def exact(
    model: Callable[..., Any],
    /,
    *args: Any,
    max_worlds: int = _core.ExactOptions().max_worlds,
    keep: Sites | None = None,
    policy: Policy | None = None,
    seed: Seed = None,
    threads: int | None = None,
    progress: Progress = None,
    engine: Engine = "auto",
    limits: _core.Limits | None = None,
    **unknown: object,
) -> Posterior:
    """Enumerates every run of `model(*args)`, whose latents must all have finite supports.

    The result has one draw for each possible run, weighted by its probability, and the exact
    `log_evidence`.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        max_worlds: More runs than this, impossible ones included, are a `LimitError`.
        keep: The sites that the result holds, as names or a selector. All by default.
        policy: A `savepoint.Policy` of constraints and interventions.
        seed: As for every algorithm. The result does not depend on it.
        threads: An upper limit. Enumeration uses one.
        progress: True or False for a bar on stderr, or a function of the worlds done.
        engine: "graph" enumerates the recorded graph; otherwise the function itself forks.
        limits: Bounds on sites, memory and more.
        **unknown: Refused: keywords for the model go through `functools.partial`.
    """
    for name in unknown:
        raise OptionError(
            f"exact has no option {name!r}; keywords for the model go through functools.partial"
        )
    native_seed(seed)
    if threads is not None:
        count("threads", threads)
    options = _core.ExactOptions()
    options.max_worlds = count("max_worlds", max_worlds)
    if keep is not None:
        options.keep = to_selector(keep)
    if policy is not None:
        if not isinstance(policy, Policy):
            raise OptionError(f"policy must be a wf.savepoint.Policy, not {policy!r}")
        options.policy = policy
    if limits is not None:
        options.limits = limits
    prepared = prepare(model, args, "worlds" if engine == "auto" else engine, limits)
    with ProgressBar(progress, "exact", "world") as callback:
        native = _enumerate(prepared, options, callback)
    return deliver(native, prepared.unpack_returns)


def _enumerate(
    prepared: Prepared, options: _core.ExactOptions, progress: Callback | None
) -> _core.Posterior:
    if prepared.recorded:
        return _core.exact_graph(prepared.recorded.graph, options, progress)
    reach = Reach(prepared.model, prepared.args)
    used_generator = reach.watch_generators()
    # A copied generator gets new numbers. A replay repeats a seeded one, and exposes any other.
    forks = replay_only() if reach.makes_generators else contextlib.nullcontext()
    with Guard(prepared.model, prepared.args), forks:
        try:
            return _core.exact(prepared.model, prepared.args, options, progress)
        finally:
            if name := used_generator():
                raise UnsupportedError(
                    f"the model draws from {name}, and randomness without a site cannot be "
                    "enumerated: draw with wf.sample instead"
                )

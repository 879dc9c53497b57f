"""Exact inference for finite models."""

import contextlib
from collections.abc import Callable
from typing import Any, Unpack

from worldfork import _core
from worldfork._checks.guard import Guard
from worldfork._checks.reach import Reach
from worldfork._frames import replay_only
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import count, instance
from worldfork._progress import Callback
from worldfork.compiler import Prepared
from worldfork.errors import UnsupportedError
from worldfork.posterior import Posterior
from worldfork.savepoint import Policy


@algorithm
def exact(
    model: Callable[..., Any],
    /,
    *args: Any,
    max_worlds: int = _core.ExactOptions().max_worlds,
    policy: Policy | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """Enumerates every run of `model(*args)`, whose latents must all have finite supports.

    The result has one draw for each possible run, weighted by its probability, and the exact
    `log_evidence`.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        max_worlds: More runs than this, impossible ones included, are a `LimitError`.
        policy: A `savepoint.Policy` of constraints and interventions.
        **options: Those of every algorithm. With `engine="graph"` the recorded graph is
            enumerated; otherwise the function itself forks. The result does not depend on `seed`.
    """
    with Inference("exact", model, args, options, unit="world") as run:
        native = _core.ExactOptions()
        run.configure(native)
        native.max_worlds = count("max_worlds", max_worlds)
        if policy is not None:
            native.policy = instance("policy", policy, Policy, "a wf.savepoint.Policy")
        prepared = run.prepare("worlds" if run.engine == "auto" else None)
        return run.deliver(_enumerate(prepared, native, run.progress))


def _enumerate(
    prepared: Prepared, options: _core.ExactOptions, progress: Callback | None
) -> _core.Posterior:
    if prepared.recorded:
        return _core.exact_graph(prepared.recorded.graph, options, progress)
    reach = Reach(prepared.model, prepared.args)

    def enumerate_runs() -> _core.Posterior:
        # A copied generator gets new numbers. A replay repeats a seeded one, and exposes any other.
        forks = replay_only() if reach.makes_generators else contextlib.nullcontext()
        advanced: list[str] = []
        with Guard(prepared.model, prepared.args), forks:
            try:
                with reach.generators.watched() as advanced:
                    return _core.exact(prepared.model, prepared.args, options, progress)
            finally:
                if advanced:
                    raise UnsupportedError(
                        f"the model draws from {advanced[0]}, and randomness without a site cannot "
                        "be enumerated: draw with wf.sample instead"
                    )

    return reach.generators.despite_other_threads(enumerate_runs)

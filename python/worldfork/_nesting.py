"""Algorithms inside models (Rainforth et al. 2018).

To the outer run an inner inference is an effect: its sites are its own, and its result is recorded.
So no replay repeats it or the outside calls that it makes, and a Markov move keeps the evidence
estimate that it has. Its seed comes from the run's stream, through `native_seed`.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from worldfork import _core
from worldfork._state import effect
from worldfork.errors import ZeroWeightError
from worldfork.posterior import Posterior

P = ParamSpec("P")
T = TypeVar("T")

ALGORITHMS: dict[str, Callable[..., Any]] = {}
"""Every function that `algorithm` has marked, by name."""

_inner_methods = contextvars.ContextVar[set[str] | None]("inner_methods", default=None)


def algorithm(function: Callable[P, T], alias: str | None = None) -> Callable[P, T]:
    """Marks a public algorithm, which can then be called inside a model, and through `wf.aio`."""
    name = alias or function.__name__

    def labelled(*args: Any, **options: Any) -> T:
        inner: set[str] = set()
        token = _inner_methods.set(inner)
        try:
            result = function(*args, **options)
        finally:
            _inner_methods.reset(token)
            if _core.in_run() and (siblings := _inner_methods.get()) is not None:
                siblings.update({name, *inner})
        if inner and isinstance(result, Posterior):
            result.stats["nested"] = "exact" if inner == {"exact"} else "approximate"
        return result

    def nested(*args: Any, **options: Any) -> T:
        if name == "exact":  # it needs no seed, and an outer enumeration has none to give
            options = {"seed": 0, **options}
        try:
            return labelled(*args, **{"progress": False, **options})
        except ZeroWeightError as error:
            raise ZeroWeightError(
                f"the nested wf.{name} has nothing to condition on: {error}. If this makes the "
                "outer run impossible, catch the error and call wf.require(False)"
            ) from None

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        if not _core.in_model_code():
            return labelled(*args, **options)
        _core.enter_inference()
        return effect(nested, *args, **options)

    ALGORITHMS[name] = call
    return call

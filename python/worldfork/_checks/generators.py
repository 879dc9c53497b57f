"""Notices that a model has drawn from a random generator, which no site would record."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from worldfork.errors import Error

T = TypeVar("T")

_PYTHON = "the global generator of the random module"
_NUMPY = "NumPy's global generator (np.random, or SciPy's rvs)"


class Generators:
    """The generators among some objects, and the global ones."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self._objects = objects
        self._in_doubt = False  # whether another thread may have advanced a global generator

    @contextmanager
    def watched(self) -> Iterator[list[str]]:
        """Gives a list that, after the block, describes those that the block has advanced."""
        advanced: list[str] = []
        python = sys.modules.get("random")
        by_calls, profiler = self._in_doubt and python is not None, sys.getprofile()

        def on_call(_: object, event: str, function: Any) -> None:
            if python and event == "c_call" and function.__self__ is python.random.__self__:
                advanced.append(_PYTHON)

        before = self._states()
        if by_calls:
            del before[_PYTHON]
            sys.setprofile(on_call)
        try:
            yield advanced
        finally:
            if by_calls:
                sys.setprofile(profiler)
            after = self._states()
            advanced += [name for name, state in before.items() if after.get(name, state) != state]
            if advanced and {*advanced} <= {_PYTHON, _NUMPY} and threading.active_count() > 1:
                self._in_doubt = True

    def despite_other_threads(self, action: Callable[[], T]) -> T:
        """`action()`; and again if it fails because of a draw that may have been another thread's.

        The second time, this thread's calls of the random module are watched, which is slower.
        """
        try:
            return action()
        except Error:
            if not self._in_doubt:
                raise
        return action()

    def _states(self) -> dict[str, Any]:
        kinds: list[type] = []
        found: dict[str, Any] = {}
        if python := sys.modules.get("random"):
            kinds.append(python.Random)
            found[_PYTHON] = python
        if numpy := sys.modules.get("numpy.random"):
            kinds += [numpy.Generator, numpy.BitGenerator, numpy.RandomState]
            found[_NUMPY] = numpy
        own = (o for o in self._objects if issubclass(type(o), tuple(kinds)))
        stateful = (o for o in own if type(o).__name__ != "SystemRandom")
        named = {f"a {type(o).__name__} (number {i})": o for i, o in enumerate(stateful, 1)}
        return {name: _state(generator) for name, generator in (named | found).items()}


def _state(generator: Any) -> Any:
    """The state of a generator, or of a module's global one, in a form that `==` compares."""
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return _frozen(generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return _frozen(bits.state), getattr(bits.seed_seq, "n_children_spawned", 0)


def _frozen(state: Any) -> Any:
    if isinstance(state, dict):
        return [_frozen(value) for value in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state

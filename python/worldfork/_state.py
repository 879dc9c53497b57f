"""State in a model: what belongs to a world, what comes from outside, and what is shared."""

from __future__ import annotations

import copy
import functools
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NoReturn, ParamSpec, Self, TypeVar

import numpy as np

from worldfork import _core
from worldfork._awaiting import completed
from worldfork._errands import Watch, current_party
from worldfork.errors import ModelError

T = TypeVar("T")
P = ParamSpec("P")

_shared: dict[int, Any] = {}

slot_watch = Watch()
"""Every inference can reach every plain slot."""


def shared(obj: T) -> T:
    """Mark `obj`, such as a client or a cache, as shared between particles on purpose; return it.

    A model may change a shared argument, and no effect or slot copies it. The model's densities and
    return value must not depend on such changes.
    """
    _shared[id(obj)] = obj
    if len(_shared).bit_count() == 1:
        forget_unused()
    return obj


def is_shared(obj: object) -> bool:
    """Whether `shared` has marked `obj`."""
    return id(obj) in _shared


def shared_objects() -> dict[int, Any]:
    """The live table of the objects that `shared` has marked, by identity."""
    return _shared


def forget_unused() -> None:
    """Let go of the shared objects that nothing else holds. Lists and dicts have no weak form."""
    alone = {0: object()}
    for key in list(_shared):
        if sys.getrefcount(_shared.get(key)) == sys.getrefcount(alone.get(0)):
            del _shared[key]


class Fixed:
    """Every world uses the same object: nothing copies it, or looks inside it."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def private_copy(value: T, what: str, memo: dict[int, Any] | None = None) -> T:
    """A deep copy of `value`, but for the shared objects in it."""
    if value is None or type(value) in (float, int, bool, str):
        return value
    try:
        return copy.deepcopy(value, dict(_shared) if memo is None else memo)
    except TypeError as error:
        raise ModelError(
            f"{what} cannot be copied for each particle ({error}); "
            "mark it with wf.shared if all of them may use the same one"
        ) from error


def effect(fn: Callable[P, Awaitable[T] | T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `fn(*args, **kwargs)`, which touches the outside world, and return its result.

    The call is made once: each fork of the particle gets a copy of the recorded result, or the
    recorded exception. `fn` may use no site. If it is async, the particle waits for it.
    """
    if not _core.in_run():
        return completed(fn(*args, **kwargs))

    def attempt() -> tuple[Any, Exception | None]:
        """The result and None, or a traceback and its exception."""
        try:
            result = completed(fn(*args, **kwargs))
        except Exception as error:
            return error.__traceback__, error
        return private_copy(result, "the result of wf.effect"), None

    caller = sys._getframe(1)
    outcome: Any = _core.perform(attempt, caller.f_lineno, caller.f_code.co_filename)
    result, error = outcome
    if error is not None:
        raise error.with_traceback(result)  # without the frames of other forks
    return private_copy(result, "the result of wf.effect")  # type: ignore[no-any-return]


class Slot(Generic[T]):
    """A variable of which each world has its own value. `slot` makes one."""

    __slots__ = ("_maker", "_outside")

    def __init__(self, initial: T) -> None:
        self._outside, self._maker = initial, threading.current_thread()

    def get(self) -> T:
        """The value in the current world."""
        values = _core.slot_values()
        if values is None:
            self._check_outside()
            return self._outside
        if self not in values:
            outer = values.get(None)
            while outer is not None and self not in outer:
                outer = outer.get(None)
            values[self] = self._first_value(outer)
        return values[self]  # type: ignore[no-any-return]

    def _check_outside(self) -> None:
        """Refuses a use, with no current run, that is not the application's."""
        slot_watch.check("a wf.slot", self._maker)
        if current_party() is None and not slot_watch.trusts(self._maker):
            _core.refuse_if_stray("slot")  # cursors, sessions and gfi run outside any inference

    def _first_value(self, outer: dict[Any, Any] | None) -> T:
        """`outer` has the values of the nearest run around this one that has used the slot."""
        initial: T = self._outside if outer is None else outer[self]
        return private_copy(initial, "the initial value of wf.slot")

    def set(self, value: T) -> None:
        """Replace the value in the current world."""
        values = _core.slot_values()
        if values is None:
            self._check_outside()
            self._outside = value
        else:
            values[self] = value

    def update(self, fn: Callable[[T], T]) -> T:
        """Replace the value by `fn(value)`, and return that."""
        value = fn(self.get())
        self.set(value)
        return value


def slot(initial: T) -> Slot[T]:
    """A variable that forks with the world, and so may be a global or an argument.

    Each run starts from a copy of the value that the slot has where the inference is called.
    """
    return Slot(initial)


class _WorldBits:
    """The bit generator behind `rng`. Its state is the world's."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule
        self.lock = threading.RLock()

    def spawn(self, n_children: int) -> list[np.random.BitGenerator]:
        raise ModelError("wf.rng() cannot spawn: its children would not fork with the world")


@functools.cache
def _generator_class() -> Callable[[Any], np.random.Generator]:
    class Generator(np.random.Generator):  # made late, since importing numpy.random is slow
        def __deepcopy__(self, memo: object) -> Generator:
            return self

        def __reduce__(self) -> NoReturn:
            raise ModelError("wf.rng() has no state to save: draw a seed from it instead")

    return Generator


def is_world_generator(generator: np.random.Generator) -> bool:
    """Whether `rng` returned it."""
    return type(generator.bit_generator).__name__ == _WorldBits.__name__


def generator_on(capsule: object) -> np.random.Generator:
    """A generator that draws from a native source of random words."""
    return _generator_class()(_WorldBits(capsule))

"""The state of one recording of a rewritten model."""

from __future__ import annotations

import contextlib
import contextvars
import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CellType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from worldfork import _core
from worldfork._symbolic import views
from worldfork._symbolic.base import Value

Reference = Callable[[], Any]


class Lost(NamedTuple):
    """The state of a variable whose values in two arms could not be merged. It is left unbound."""

    cell: CellType
    name: str
    cause: str


class Doubt(NamedTuple):
    """A symbolic number that may have been rounded."""

    value: Value
    size: float
    """How large an integer it may have come from."""


@dataclass
class Arm:
    """An open branch on a latent. Its tables are by the `id` of an object."""

    condition: Value
    spot: int | None
    """Its number in the source, unless it is the turn of a loop."""
    first: bool = True
    before: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """Each object that has been changed, and its state when the branch began."""
    fresh: dict[int, object] = field(default_factory=dict)
    """The objects made inside, whose changes need no undoing."""


class Session:
    """What rewritten code talks to. It lasts through the attempts to record one model."""

    recording: _core.Recording

    def __init__(self, touch: Callable[[Any], None]) -> None:
        self._touch = touch
        self.lessons: set[int] = set()
        """Spots in the source whose arrays take latents, whose loops unroll, or with checks."""
        self.unrewritten: dict[str, str] = {}
        """The functions that ran as they are, by name, and why."""
        self._reset()

    def _reset(self) -> None:
        self.arms: list[Arm] = []
        self.lost: dict[int, Lost] = {}
        self.doubts: dict[int, Doubt] = {}
        self.unchecked: list[tuple[Value, int]] = []
        """The results in place of which Python may raise, each with its line."""
        self.iterators: list[object] = []
        """Those that the model has assigned."""
        self.tracers: tuple[Any, Any, Any] | None = None
        """While a branch is open: its tracer, the one to go back to, and its collector callback."""
        self.folding: list[int] = []
        """The open loops that are being recorded as one operation."""
        self.origins: dict[int, tuple[Reference, int]] = {}
        self.results: dict[tuple[object, int], tuple[Value, object]] = {}
        """By a function of `math` and the `id` of its argument: the result, and the argument."""
        self.ties: dict[int, tuple[Reference, list[Reference]]] = {}

    @contextlib.contextmanager
    def attempt(self, recording: _core.Recording) -> Iterator[None]:
        """Make this the current session. After a failure, `lessons` may have grown."""
        self._reset()
        self.recording, known = recording, len(self.lessons)
        token, watching = _current.set(self), views.before_write.set(self._touch)
        try:
            yield
        except Exception:
            if self.folding and len(self.lessons) == known:
                self.lessons.add(self.folding[-1])
            raise
        finally:
            self.stop_watching()
            _current.reset(token)
            views.before_write.reset(watching)

    def run(self, twin: Callable[..., Any], *args: Any) -> Any:
        """Call the rewritten model, and start again if it turns out to need checks."""
        result = twin(*args)
        compared = self.recording.compared([value for value, _ in self.unchecked])
        if any(compared):
            self.lessons.update(line for _, line in itertools.compress(self.unchecked, compared))
            refuse("compares a value for which Python may raise")
        return result

    def stop_watching(self) -> None:
        """The inverse of `effects.watch_calls`."""
        if self.tracers and sys.gettrace() is self.tracers[0]:
            sys.settrace(self.tracers[1])
        if self.tracers:
            gc.callbacks.remove(self.tracers[2])
        self.tracers = None

    def explain(self, failure: Exception) -> str | None:
        """What the model did, if `failure` comes from a branch."""
        if isinstance(failure, NameError):
            for lost in self.lost.values():
                if f"'{lost.name}'" in str(failure):
                    what = "its result" if lost.name.startswith(".") else f"`{lost.name}`"
                    return (
                        f"the model makes {what} {lost.cause}; only numbers can depend on a latent"
                    )
        if self.arms:
            return (
                f"the model raises {type(failure).__name__} ({failure}) in a branch on a latent; "
                "to rule a run out, use wf.require"
            )
        return None

    def tie(self, copy: object, source: object) -> None:
        """Note that `copy` is, in some runs, the very object `source`."""
        for one, other in ((copy, source), (source, copy)):
            known = self.ties.get(id(one))
            partners = known[1] if known and known[0]() is one else []
            alive = [partner for partner in partners if partner() is not None]
            self.ties[id(one)] = _reference(one), [*alive, _reference(other)]

    def is_tied(self, obj: object) -> bool:
        known = self.ties.get(id(obj))
        return bool(known and known[0]() is obj and any(other() is not None for other in known[1]))

    def check_untied(self, obj: object) -> None:
        """A change to one of two tied objects would not reach the other."""
        if self.is_tied(obj):
            refuse("changes in place an object that a latent chose among others; change a copy")

    def take_latents(self, array: Any) -> NoReturn:
        """Start again, with a buffer in place of each array that is made where this one was."""
        root = root_of(array)
        known = self.origins.get(id(root))
        if known and known[0]() is root:
            self.lessons.add(known[1])
        refuse("writes into an array that it did not make; write into a copy")


def root_of(array: Any) -> Any:
    """The NumPy array that owns the elements of this one."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _reference(obj: object) -> Reference:
    try:
        return weakref.ref(obj)
    except TypeError:
        return lambda: obj


_current: contextvars.ContextVar[Session] = contextvars.ContextVar("session")
current = _current.get


def refuse(reason: str) -> NoReturn:
    """Abandon the recording. `reason` says what the model does."""
    current().recording.refuse(reason)


def refuse_if_masked(effect: str) -> None:
    """Abandon the recording if this is inside a branch on a latent."""
    if current().arms:
        refuse(
            f"{effect} in a branch on a latent, which cannot be undone; do it outside the branch"
        )

"""One run of a live model during one push, and the two ways in which it waits for data."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from worldfork import _core
from worldfork.errors import ModelError, UnsupportedError

UNKNOWN = float("nan")
"""In a forecast, the value that would have been pushed."""

current: contextvars.ContextVar[Turn | None] = contextvars.ContextVar("turn", default=None)


class Wait(BaseException):
    """Unwinds a run that needs the next item."""


class NotResumable(BaseException):
    """The run cannot go on from where it waits. The message is a clause that says why."""


class Turn:
    """This class runs the model from the top, over all the items so far."""

    def __init__(self, tap: _core.Tap, items: list[Any], keep: Callable[[Any], None]) -> None:
        """`keep(state)` hears the state in which the run waits, before it unwinds."""
        self.tap, self.items, self.keep = tap, items, keep
        self.taken = 0

    def take(self) -> Any:
        """The next item. If it has not been pushed, the run stops here."""
        if self.taken == len(self.items):
            self.wait()
        self.taken += 1
        return self.items[self.taken - 1]

    def wait(self) -> NoReturn:
        self.keep((self.tap.past, self.items))
        raise Wait

    def call_site(self, site: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a site function, on behalf of the model's own line."""
        self.tap.in_library = True
        try:
            return site(*args, **kwargs)
        finally:
            self.tap.in_library = False


def _turn(what: str) -> Turn:
    turn = current.get()
    if turn is None:
        raise UnsupportedError(
            f"{what} waits for pushed values: run the model with wf.online, or give wf.smc2 "
            "online=True"
        )
    return turn


def stream(name: Any, d: object) -> Any:
    """Wait for a pushed value, score it under the distribution `d`, and return it.

    The model must run under `online`. Outside inference, and in a forecast, the value is drawn.
    """
    if not _core.in_run():
        return _core.sample(name, d)
    turn = _turn("wf.stream")
    value = turn.take()
    if value is UNKNOWN:
        return turn.call_site(_core.sample, name, d)
    turn.call_site(_core.observe, name, d, value)
    return value


def next_item(_: object = None) -> Any:
    return _turn("wf.feed()").take()


class Feed:
    """An endless sequence, of which each item is one push. `feed` makes one."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return map(next_item, itertools.repeat(self))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(
            "wf.feed() has no length and no index, and is no array: "
            "loop over it, as in `for t, y in enumerate(data)`"
        )

    __len__ = __getitem__ = __array__ = _refuse

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "wf.feed()"


def feed() -> Feed:
    """Pass this to `online` in place of the data that the model loops over.

    Each push gives the loop its next item: a number, an array, or a tuple or dict with covariates.
    """
    return Feed()

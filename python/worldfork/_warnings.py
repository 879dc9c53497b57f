"""Warnings, issued at the user's own line."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

from worldfork.errors import InferenceWarning

_held: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


@contextlib.contextmanager
def held_back() -> Iterator[list[str]]:
    """Gives the list in which this thread's warnings are kept, instead of being issued."""
    messages: list[str] = []
    token = _held.set(messages)
    try:
        yield messages
    finally:
        _held.reset(token)


def warn(message: str) -> None:
    """An `InferenceWarning` that points at the nearest caller outside this package."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("worldfork."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, InferenceWarning, stacklevel=level)

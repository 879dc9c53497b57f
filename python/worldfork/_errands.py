"""Tells code that works for a model, away from its run, from the application's own code.

Neither has a current run, but only the application may use its own state.
"""

import contextlib
import contextvars
import threading
from collections.abc import Iterator
from typing import Literal

Party = Literal["model", "application"]

_declared = contextvars.ContextVar[tuple[Party, int] | None]("party", default=None)


@contextlib.contextmanager
def working_for(party: Party) -> Iterator[None]:
    """For a model, this also holds in the tasks and threads that copy the block's context."""
    token = _declared.set((party, threading.get_ident()))
    try:
        yield
    finally:
        _declared.reset(token)


def current_party() -> Party | None:
    """Whom this code works for, if that is known."""
    party, thread = _declared.get() or (None, None)
    return party if party == "model" or thread == threading.get_ident() else None

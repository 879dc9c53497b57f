"""Tells code that works for a model, away from its run, from the application's own code.

Neither has a current run, but only the application may use its own state.
"""

import contextlib
import contextvars
import threading
import weakref
from collections.abc import Iterator
from typing import Literal, Protocol

from worldfork.errors import ModelError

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


class Failing(Protocol):
    """An inference, as far as a `Watch` needs it."""

    @property
    def outer(self) -> object:
        """The one that it runs inside."""

    def fail(self, error: Exception) -> None:
        """Makes it end with `error`."""


class Watch:
    """The inferences that can reach some state of the application, and their threads.

    Nothing says who started a thread or gave it work. So while an inference runs, any thread may be
    working for its model; afterwards, any that began meanwhile still may.
    """

    def __init__(self) -> None:
        self._running: list[Failing] = []
        self._callers = weakref.WeakSet[threading.Thread]()
        self._left_behind = weakref.WeakSet[threading.Thread]()

    @contextlib.contextmanager
    def during(self, inference: Failing) -> Iterator[None]:
        """For as long as an inference that this thread has called runs."""
        before = set(threading.enumerate())
        self._callers.add(threading.current_thread())
        self._running.append(inference)
        try:
            yield
        finally:
            self._left_behind.update(t for t in threading.enumerate() if t not in before)
            self._running.remove(inference)

    def trusts(self, maker: threading.Thread) -> bool:
        """Whether this thread is known as the application's. `maker` made the state."""
        thread = threading.current_thread()
        return thread in (maker, threading.main_thread()) or thread in self._callers

    def check(self, what: str, maker: threading.Thread) -> None:
        """Refuses a use, with no current run, that may not be the application's."""
        party, thread = current_party(), threading.current_thread()
        if party == "model":
            raise _refusal(what, "in an async function, a start or a release that a model called")
        if party == "application" or self.trusts(maker):
            return
        if self._running:
            error = _refusal(what, f"on the thread '{thread.name}' during an inference")
            running = self._running.copy()
            around = [each.outer for each in running]
            for inference in running:
                if inference not in around:
                    inference.fail(error)
            raise error
        if thread in self._left_behind:
            raise _refusal(what, f"on the thread '{thread.name}', which began during an inference")


def _refusal(what: str, where: str) -> ModelError:
    return ModelError(
        f"{what} was used {where}, where it is the caller's state and not a particle's. Pass plain "
        "values to such code, and write its result in the model; code of the application's own "
        "goes inside `with wf.worlds.outside():`"
    )

"""Keeps models away from the application's own SQLite connection.

SQLite asks an authorizer when it prepares a statement, and setting one makes it prepare every
statement anew. So it is set again after each of the application's, which a model could repeat.
"""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from worldfork import _core
from worldfork._checks.guard import other_threads_at_work
from worldfork.errors import ModelError
from worldfork.worlds._system import _Home, current

if TYPE_CHECKING:
    import sqlite3

_ALLOW, _DENY = 0, 1


class Fence:
    """Stands around a connection while any inference has it frozen."""

    def __init__(self, connection: sqlite3.Connection, home: _Home) -> None:
        self._connection, self._home = connection, home
        self._confined = _is_confined(connection)
        self._inferences = 0
        self._standing = False
        self._own: Any = None  # the application's authorizer
        self._own_trace: Any = None
        self._lock = threading.RLock()

    def enter(self) -> None:
        with self._lock:
            self._inferences += 1
            # sqlite3 can deadlock if it calls back while two threads are in one connection.
            if not self._standing and (self._confined or not other_threads_at_work()):
                self._standing = True
                self._own = self._exchange(self._connection.set_authorizer, self._authorize)
                if self._confined:
                    set_trace = self._connection.set_trace_callback
                    self._own_trace = self._exchange(set_trace, self._trace)

    def leave(self) -> None:
        with self._lock:
            self._inferences -= 1
            if self._standing and self._inferences == 0:
                self._standing = False
                with contextlib.suppress(self._connection.ProgrammingError):  # it has been closed
                    self._connection.set_authorizer(self._own)
                    if self._confined:
                        self._connection.set_trace_callback(self._own_trace)

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        """Around a statement that the application runs through its `Database`."""
        with self._lock:
            try:
                yield
            finally:
                if self._standing:
                    self._connection.set_authorizer(self._authorize)

    def _trace(self, sql: str) -> None:
        self._connection.set_authorizer(self._authorize)
        if self._own_trace:
            self._own_trace(sql)

    def _exchange(self, setter: Callable[[Any], None], callback: Callable[..., Any]) -> Any:
        """Returns the callback before, which sqlite3 shows only to the garbage collector."""
        before = gc.get_referents(self._connection)
        setter(callback)
        for kept in map(id, gc.get_referents(self._connection)):
            with contextlib.suppress(ValueError):
                del before[[*map(id, before)].index(kept)]
        return next(filter(callable, before), None)

    def _authorize(self, *request: Any) -> int:
        try:
            if _core.in_run():
                raise ModelError(
                    "the model uses the sqlite3 connection of a wf.worlds.Database, which is the "
                    "caller's and not a particle's: use the Database's execute and executemany"
                )
            self._home._check_outside()
        except ModelError as error:
            if canon := current.get():
                canon.fail(error)
            return _DENY
        return self._own(*request) if self._own else _ALLOW


def _is_confined(connection: sqlite3.Connection) -> bool:
    """Whether it refuses every thread but its own, as it does by default."""
    cursors = []

    def attempt() -> None:
        with contextlib.suppress(connection.ProgrammingError):
            cursors.append(connection.cursor())

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return not cursors

"""An SQLite database of which each run has its own.

An inference copies the database once, into memory. A run's state is the chain of writes that it has
made since. The one copy follows whichever run is using it: it rolls back to the last write that
their chains share, and repeats the rest. So a fork costs nothing, and SQL must be repeatable.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from worldfork._errands import working_for
from worldfork._state import Fixed
from worldfork.errors import ModelError, OptionError
from worldfork.worlds._connection import Fence
from worldfork.worlds._system import Grade, System

if TYPE_CHECKING:
    import sqlite3

_FIRST_WORD = re.compile(r"(?:\s+|--[^\n]*|/\*.*?\*/)*+(\w*)", re.DOTALL)
_READS = {"SELECT", "VALUES"}
_INSERTS = {"INSERT", "REPLACE"}
_WRITES = {*_INSERTS, "UPDATE", "DELETE", "WITH", "CREATE", "DROP", "ALTER"}
_UNREPEATABLE = {
    "random": 0,
    "randomblob": 1,
    "changes": 0,
    "total_changes": 0,
    "last_insert_rowid": 0,
}
_CLOCKS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}
_ROWS = (tuple, list, np.ndarray)
_SETTINGS = ("foreign_keys", "recursive_triggers")


class Rows:
    """The whole result of a statement, with the reading methods of a cursor."""

    def __init__(self, cursor: sqlite3.Cursor, inserted: bool = True) -> None:
        self._rows = iter(cursor.fetchall())
        self.description, self.rowcount = cursor.description, cursor.rowcount
        self.lastrowid = cursor.lastrowid if inserted and cursor.rowcount > 0 else None

    def fetchone(self) -> Any:
        """The next row, or None."""
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[Any]:
        """The next rows, at most `size` of them."""
        return list(itertools.islice(self._rows, size))

    def fetchall(self) -> list[Any]:
        """The remaining rows."""
        return list(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return self._rows


class _Write(Fixed):
    """A run's last write, which stands for its whole database. The first is no write."""

    def __init__(self, replica: _Replica, before: _Write | None, *intent: Any) -> None:
        self.replica, self.before, self.intent = replica, before, intent
        self.depth: int = before.depth + 1 if before else 0


class _Replica:
    """The frozen database, under a savepoint for each write of the run that last used it."""

    def __init__(
        self, source: sqlite3.Connection, connect: Callable[[], sqlite3.Connection]
    ) -> None:
        image = bytearray(source.serialize() if _scalar(source, "PRAGMA page_count") else b"")
        self.connection, self._calendar = connect(), _in_memory()
        self.connection.isolation_level = None
        if image:
            image[18:20] = b"\1\1"  # a database in memory has no write-ahead log
            self.connection.deserialize(image)
        self.connection.execute("PRAGMA temp_store = MEMORY")
        for setting in _SETTINGS:
            self.connection.execute(f"PRAGMA {setting} = {_scalar(source, f'PRAGMA {setting}')}")
        self.connection.row_factory = source.row_factory
        self.connection.text_factory = source.text_factory
        self._applied: list[_Write] = []
        self._refused: str | None = None
        self._lock = threading.RLock()
        self._make_repeatable()

    def _make_repeatable(self) -> None:
        now = _scalar(self._calendar, "SELECT strftime('%Y-%m-%d %H:%M:%f')")

        def dated(name: str, *given: Any) -> Any:
            at = int(name == "strftime")
            values = [now if str(x).lower() == "now" else x for x in given]
            values += [now] * (len(values) == at)
            return _scalar(self._calendar, f"SELECT {name}({','.join('?' * len(values))})", values)

        def refuse(name: str, *_: Any) -> NoReturn:
            self._refused = name
            raise ModelError(name)

        define = self.connection.create_function
        for name in ("date", "time", "datetime", "julianday", "unixepoch", "strftime"):
            define(name, -1, functools.partial(dated, name), deterministic=True)
        for name, function in _CLOCKS.items():
            define(name, 0, functools.partial(dated, function))
        for name, arity in _UNREPEATABLE.items():
            define(name, arity, functools.partial(refuse, name))

    def close(self) -> None:
        self._applied.clear()
        self.connection.close()
        self._calendar.close()

    def run(self, at: _Write, method: str, sql: str, parameters: Any) -> tuple[Rows, _Write]:
        """The result of a statement in the database that `at` stands for, and that after it."""
        match = _FIRST_WORD.match(sql)
        word = match[1].upper() if match else ""
        if word not in _READS and word not in _WRITES:
            raise ModelError(
                f"a model cannot run {sql!r}: it may query, change rows and change the schema, "
                "and all that it does is one transaction, which is never committed"
            )
        with self._lock:
            self._go_to(at)
            if word in _READS:
                return self._execute(word, method, sql, parameters), at
            write = _Write(self, at, word, method, sql, copy.deepcopy(parameters))
            return self._apply(write), write

    def _execute(self, word: str, method: str, sql: str, parameters: Any) -> Rows:
        self._refused = None
        try:
            return Rows(getattr(self.connection, method)(sql, parameters), word in _INSERTS)
        except self.connection.OperationalError:
            if self._refused is None:
                raise
        raise ModelError(
            f"{sql!r} calls {self._refused}(), which would differ when the write is repeated; "
            "pass a value from wf.sample, wf.rng(), lastrowid or rowcount as a parameter"
        )

    def _apply(self, write: _Write) -> Rows:
        self.connection.execute(f"SAVEPOINT w{len(self._applied)}")
        self._applied.append(write)
        try:
            return self._execute(*write.intent)
        except BaseException:
            self._keep(len(self._applied) - 1)
            raise

    def _keep(self, count: int) -> None:
        """Undoes all but the first `count` writes."""
        if not self.connection.in_transaction:  # OR ROLLBACK has undone them all
            self._applied.clear()
        elif count < len(self._applied):
            del self._applied[count:]
            self.connection.execute(f"ROLLBACK TO w{count}")
            self.connection.execute(f"RELEASE w{count}")

    def _go_to(self, write: _Write) -> None:
        applied, missing = self._applied, []
        while write.before and not (
            write.depth <= len(applied) and applied[write.depth - 1] is write
        ):
            missing.append(write)
            write = write.before
        self._keep(write.depth)
        for each in reversed(missing):
            self._apply(each)


class Database(System[Any]):
    """An SQLite database that forks: an open `sqlite3.Connection`, or the path of a file.

    Outside inference its methods use that connection. An inference sees its main database with any
    uncommitted changes, and never writes to it. For converters, collations or functions of your
    own, give `connect`, which opens ":memory:" with them.
    """

    grade = Grade.REPLAYED

    def __init__(
        self,
        database: sqlite3.Connection | str | os.PathLike[str],
        *,
        connect: Callable[[], sqlite3.Connection] | None = None,
    ) -> None:
        import sqlite3

        given = isinstance(database, sqlite3.Connection)
        if not isinstance(database, sqlite3.Connection):
            if not isinstance(database, str | os.PathLike):
                raise OptionError(f"a Database needs an sqlite3 connection or a path: {database!r}")
            database = sqlite3.connect(database, check_same_thread=False)
        self._connect = connect or _in_memory
        super().__init__(database)
        self._fence = Fence(database, self._home) if given else None

    def freeze(self, state: sqlite3.Connection) -> _Write:
        """Copies the database into memory."""
        with working_for("application"), self._passing():
            replica = _Replica(state, self._connect)
        if self._fence:
            self._fence.enter()
        return _Write(replica, None)

    def copy(self, state: _Write) -> _Write:
        """Shares the writes so far."""
        return state

    def release(self, snapshot: _Write) -> None:
        """Closes the copy."""
        snapshot.replica.close()
        if self._fence:
            self._fence.leave()

    def describe(self) -> list[tuple[str, Any]]:
        """The run's writes, oldest first, as pairs of SQL and parameters that `execute` takes."""
        writes, at = [], self.state
        while isinstance(at, _Write) and at.before:
            _, method, sql, parameters = at.intent
            writes += [
                (sql, p) for p in ([parameters] if method == "execute" else parameters[::-1])
            ]
            at = at.before
        return copy.deepcopy(writes[::-1])

    def execute(self, sql: str, parameters: Any = ()) -> Rows:
        """Runs one statement. In a model, one that fails changes nothing."""
        return self._run("execute", sql, _bindable(parameters))

    def executemany(self, sql: str, parameters: Iterable[Any]) -> Rows:
        """Runs one statement for each item of `parameters`."""
        return self._run("executemany", sql, list(map(_bindable, parameters)))

    def commit(self) -> None:
        """Commits the application's connection. In a model it does nothing."""
        if not isinstance(self.state, _Write):
            with self._passing():
                self.state.commit()

    def _passing(self) -> contextlib.AbstractContextManager[None]:
        return self._fence.passing() if self._fence else contextlib.nullcontext()

    def _run(self, method: str, sql: str, parameters: Any) -> Rows:
        state = self._home.get()
        if not isinstance(state, _Write):
            with self._passing():
                return Rows(getattr(state, method)(sql, parameters))
        rows, after = state.replica.run(state, method, sql, parameters)
        self._home.set(after)
        return rows


def _bindable(parameters: Any) -> Any:
    """With Python's numbers for NumPy's, which sqlite3 would store as blobs."""

    def plain(value: Any) -> Any:
        return value.item() if isinstance(value, np.number | np.bool_) else value

    if isinstance(parameters, dict):
        return {name: plain(value) for name, value in parameters.items()}
    return tuple(map(plain, parameters)) if isinstance(parameters, _ROWS) else parameters


def _in_memory() -> sqlite3.Connection:
    import sqlite3

    return sqlite3.connect(":memory:", check_same_thread=False)


def _scalar(connection: sqlite3.Connection, sql: str, parameters: Any = ()) -> Any:
    cursor = connection.cursor()
    cursor.row_factory = None
    return cursor.execute(sql, parameters).fetchone()[0]

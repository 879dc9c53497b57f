"""Lifetimes: a scope knows of each acquisition before it starts, and ends every one."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import dataclasses
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

from worldfork._awaiting import completed
from worldfork._state import Fixed
from worldfork.errors import Error, StateError

T = TypeVar("T")
Start: TypeAlias = Callable[[], Awaitable[T] | T]
Status = Literal["starting", "held", "releasing", "released", "failed"]


class Descriptor(NamedTuple):
    """A resource as plain data."""

    name: str
    status: Status


class Retry(Exception):
    """A release raises this if it failed before it changed anything, and so may be tried again."""


class ScopeError(Error):
    """An acquisition in a batch failed, or a release did."""

    def __init__(self, what: str, failures: list[BaseException], recovery: Scope) -> None:
        super().__init__(f"{what}: {failures[0]!r}")
        self.cause = self.__cause__ = failures[0]
        """The first failure. If the model failed before a release did, it is the model's."""
        self.failures = tuple(failures)
        self.recovery = recovery
        """The scope, with its `status`, `descriptors`, `cancel`, `wait` and `close`."""


@dataclasses.dataclass(eq=False)
class Entry:
    """One acquisition."""

    name: str
    release: Callable[[Any], object]
    status: Status = "starting"
    value: Any = None
    error: BaseException | None = None
    thread: int | None = None  # that is starting or releasing it


class Scope(Fixed):
    """Owns resources until it closes. Any thread may use it, and every inference has one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._entries: dict[Entry, None] = {}  # in order, and not yet released
        self._unused: collections.deque[Entry] = collections.deque()
        self._cancelled = False
        self._closer: int | None = None
        self._closes = 0

    @property
    def status(self) -> Literal["open", "closing", "closed", "failed"]:
        """It is "closing" while a cancelled scope has anything left that `close` can end."""
        if not self._cancelled:
            return "open"
        left = {each.status for each in self.descriptors}
        return "closed" if not left else "failed" if left == {"failed"} else "closing"

    @property
    def descriptors(self) -> list[Descriptor]:
        """What has not been released, oldest first."""
        with self._changed:
            return [Descriptor(entry.name, entry.status) for entry in self._entries]

    def acquire(self, start: Start[T], release: Callable[[T], object]) -> T:
        """Returns `start()`, and calls `release` on that when the scope closes.

        Either may be async, and is then waited for.
        """
        return self._acquire([start], release, at_once=False)[0].value  # type: ignore[no-any-return]

    def acquire_all(self, starts: Iterable[Start[T]], release: Callable[[T], object]) -> list[T]:
        """As `acquire`, with a thread for each start.

        The first failure is raised at once, as a `ScopeError`. The scope joins the other starts,
        and releases what they give.
        """
        return [entry.value for entry in self._acquire(list(starts), release, at_once=True)]

    def cancel(self) -> None:
        """Refuses acquisitions from now on."""
        with self._changed:
            self._cancelled = True

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until nothing is starting or being released. False if the time ran out."""
        with self._changed:
            if any(entry.thread == threading.get_ident() for entry in self._entries):
                raise StateError("a start or a release cannot wait for its own scope")
            return self._changed.wait_for(self._quiet, timeout)

    def close(self) -> None:
        """Cancels, waits, and attempts every release, newest first.

        Calls that overlap share one result. A later call tries again only the releases that raised
        `Retry`, and reports the others' failures again.
        """
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._close(error)

    def _quiet(self) -> bool:
        return all(entry.status in ("held", "failed") for entry in self._entries)

    def _acquire(
        self, starts: list[Callable[[], Any]], release: Callable[[Any], object], *, at_once: bool
    ) -> list[Entry]:
        if not all(map(callable, (*starts, release))):
            raise TypeError("an acquisition takes a function that starts it and one that ends it")
        while self._unused:
            with contextlib.suppress(IndexError):  # another thread took it
                self._release(self._unused.popleft())
        entries = [Entry(_name_of(start), release) for start in starts]
        failed: list[Entry] = []
        with self._changed:
            if self._cancelled:
                raise StateError("the scope is closed, and takes no more acquisitions")
            self._entries.update(dict.fromkeys(entries))
        for entry, start in zip(entries, starts, strict=True):
            if not at_once:
                self._start(entry, start, failed)
                continue
            try:
                arguments = (self._start, entry, start, failed)
                threading.Thread(target=contextvars.copy_context().run, args=arguments).start()
            except RuntimeError as error:  # there are too many threads
                self._started(entry, error, failed)
        with self._changed:
            self._changed.wait_for(lambda: failed or all(e.status != "starting" for e in entries))
            if failed and (cause := failed[0].error) is not None:
                raise ScopeError(f"{failed[0].name} failed", [cause], self) if at_once else cause
            if self._cancelled:
                raise StateError("the scope was closed during the acquisition, and releases it")
        return entries

    def _start(self, entry: Entry, start: Callable[[], Any], failed: list[Entry]) -> None:
        try:
            entry.thread = threading.get_ident()
            entry.value = completed(start())
        except BaseException as error:
            self._started(entry, error, failed)
        else:
            self._started(entry, None, failed)

    def _started(self, entry: Entry, error: BaseException | None, failed: list[Entry]) -> None:
        with self._changed:
            entry.status = "held" if error is None else "failed"
            entry.error, entry.thread = error, None
            if error is not None:
                failed.append(entry)
                del self._entries[entry]
            self._changed.notify_all()

    def _release(self, entry: Entry) -> None:
        """Raises only what is no `Exception`, such as Ctrl-C."""
        with self._changed:
            if entry.status != "held":
                return
            entry.status, entry.error, entry.thread = "releasing", None, threading.get_ident()
        try:
            completed(entry.release(entry.value), cleanup=True)
        except BaseException as error:
            entry.error = error
            if not isinstance(error, Exception):
                raise
        finally:
            with self._changed:
                entry.thread = None
                if entry.error is None:
                    entry.status, entry.value = "released", None
                    del self._entries[entry]
                else:
                    entry.status = "held" if isinstance(entry.error, Retry) else "failed"
                self._changed.notify_all()

    def _release_all(self) -> None:
        with self._changed:
            self._cancelled = True
            if not self._entries and self._closer is None:
                return
            closes = self._closes
            self.wait()
            self._changed.wait_for(lambda: self._closer is None)
            if self._closes != closes:
                return
            self._closer = threading.get_ident()
            entries = list(self._entries)
        try:
            with contextlib.ExitStack() as releases:  # it goes on after an interrupt
                for entry in entries:
                    releases.callback(self._release, entry)
        finally:
            with self._changed:
                self._closer, self._closes = None, closes + 1
                self._changed.notify_all()

    def _close(self, error: BaseException | None) -> None:
        """`error` is what ended the work in the scope."""
        try:
            self._release_all()
        except KeyboardInterrupt as interrupt:
            self._attach(interrupt)
            raise
        left = list(self._entries)[::-1]
        if not left:
            return
        if not isinstance(error, Exception | None):
            self._attach(error)
            return
        failures = [each for each in (error, *(entry.error for entry in left)) if each is not None]
        what = f"{len(left)} not released ({', '.join(entry.name for entry in left[:3])})"
        raise ScopeError(f"{what}; the first failure was", failures, self)

    def _attach(self, interrupt: BaseException) -> None:
        if self.descriptors:
            interrupt.recovery = self  # type: ignore[attr-defined]
            interrupt.add_note("some resources are not released: see this exception's .recovery")


def _name_of(start: Any) -> str:
    start = getattr(start, "func", start)
    return str(getattr(start, "__name__", type(start).__name__))

"""A handle of which each change makes a new version, and leaves the old one stale."""

from __future__ import annotations

import threading
from typing import Any, Generic, Self, TypeVar

from worldfork.errors import StateError

Resource = TypeVar("Resource")


class _Lease(Generic[Resource]):
    """What all versions share. Leaving it, as a context manager, ends one use of the resource."""

    def __init__(self, resource: Resource) -> None:
        self.resource: Resource | None = resource
        self.version = 0
        self.closed = False
        self.failure: str | None = None
        self.lock = threading.Lock()
        self.user: int | None = None  # the thread that has the lock

    def __enter__(self) -> Resource:
        assert self.resource is not None
        return self.resource

    def __exit__(self, *error: object) -> None:
        self.user = None
        self.lock.release()
        if self.closed:
            self.discard(wait=False)

    def discard(self, wait: bool) -> None:
        """Drop the resource, unless it is in use; then the end of that use does."""
        if self.lock.acquire(blocking=wait):
            self.resource = None
            self.lock.release()


class Handle(Generic[Resource]):
    """One version of a resource, which closing drops.

    Stale, overlapping and closed calls raise a `StateError` before they change anything.
    """

    __slots__ = ("_lease", "_version")
    _NAME = "handle"

    def __init__(self, resource: Resource) -> None:
        self._lease = _Lease(resource)
        self._version = 0

    def _using(self, *, to_go_on: bool = False) -> _Lease[Resource]:
        """`with self._using() as resource:`. A disabled handle may be read, but not `to_go_on`."""
        lease = self._lease
        if lease.closed:
            raise StateError(f"this {self._NAME} is closed")
        if not lease.lock.acquire(blocking=False):
            raise StateError(f"this {self._NAME} is in use by another call")
        lease.user = threading.get_ident()
        if lease.closed:
            problem = "is closed"
        elif lease.version != self._version:
            problem = f"is stale: use the {self._NAME} that its last step returned"
        elif to_go_on and lease.failure is not None:
            problem = f"is disabled, since a step failed with {lease.failure}"
        else:
            return lease
        lease.__exit__()
        raise StateError(f"this {self._NAME} {problem}")

    def _next(self) -> Self:
        """While in use: the next version, after which this one is stale."""
        successor = object.__new__(type(self))
        successor._lease = self._lease
        successor._version = self._lease.version = self._version + 1
        return successor

    def _disable(self, error: BaseException) -> None:
        self._lease.failure = f"{type(error).__name__}: {error}"

    @property
    def closed(self) -> bool:
        """Whether any version has been closed."""
        return self._lease.closed

    def close(self, *, wait: bool = True) -> None:
        """Free what every version holds. Any version may be closed, any number of times.

        A call that is under way on another thread ends first; `wait=False` returns without waiting.
        """
        self._lease.closed = True
        self._lease.discard(wait and self._lease.user != threading.get_ident())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"a {self._NAME} cannot be copied or pickled")

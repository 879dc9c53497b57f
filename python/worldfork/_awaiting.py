"""The bridge from an inference, which blocks its thread, to an event loop on another.

asyncio is imported where it is used, since it is slow to load.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, TypeVar

from worldfork import _core
from worldfork._errands import working_for
from worldfork._progress import Callback
from worldfork.errors import ModelError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Caller:
    """A task that awaits an inference, and may cancel it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.cancelled = False
        self.unwinding = False
        """Whether the inference has heard so. What it awaits from then on is cleanup."""
        self._calls: set[asyncio.Future[Any]] = set()

    def cancel(self) -> None:
        """On the loop: stops the inference at its next check, and the calls that it awaits."""
        self.cancelled = True
        for call in self._calls:
            call.cancel()

    def watch(self, call: asyncio.Future[Any]) -> None:
        """On the loop: makes `call` share the caller's cancellation."""
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        if self.cancelled:
            call.cancel()

    def check(self) -> None:
        """In the inference: raises once the caller has been cancelled."""
        if self.cancelled:
            import asyncio

            self.unwinding = True
            raise asyncio.CancelledError


current_caller = contextvars.ContextVar[Caller | None]("caller", default=None)


def cancellable(progress: Callback | None) -> Callback | None:
    """`progress`, after a check that whoever awaits this inference still does."""
    if (caller := current_caller.get()) is None:
        return progress

    def report(done: int, total: int) -> None:
        caller.check()
        if progress is not None:
            progress(done, total)

    return report


@functools.cache
def _own_loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop serves all blocking calls of a process, since async clients bind to their first."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="worldfork-loop", daemon=True).start()
    return loop


def completed(result: Awaitable[T] | T, *, cleanup: bool = False) -> T:
    """`result`, awaited if it is awaitable. The caller's cancellation does not reach `cleanup`."""
    return _block_on(result, cleanup) if inspect.isawaitable(result) else result


def _block_on(awaitable: Awaitable[T], cleanup: bool) -> T:
    import asyncio
    import concurrent.futures

    caller = current_caller.get()
    loop = caller.loop if caller else _own_loop(os.getpid())
    if asyncio._get_running_loop() is loop:
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        raise ModelError(
            "an async function cannot wait for wf.effect or wf.batched, which would block its own "
            "event loop: await the function that they wrap"
        )
    cleanup = cleanup or _core.cleaning_up()
    watcher = caller if caller and not (caller.unwinding or cleanup) else None
    started: list[asyncio.Future[T]] = []
    ended = concurrent.futures.Future[object]()

    def start() -> None:
        try:
            started.append(call := asyncio.ensure_future(awaitable, loop=loop))
        except ValueError as error:  # a future of another loop
            ended.set_exception(error)
            return
        call.add_done_callback(ended.set_result)
        if watcher:
            watcher.watch(call)

    with working_for("model") if _core.in_run() else contextlib.nullcontext():
        loop.call_soon_threadsafe(start)
    try:
        ended.exception()
    except BaseException:  # Ctrl-C: nothing is left in flight
        loop.call_soon_threadsafe(lambda: [call.cancel() for call in started])
        ended.exception()
        raise
    ended.result()
    if watcher and started[0].cancelled():
        watcher.check()
    return started[0].result()

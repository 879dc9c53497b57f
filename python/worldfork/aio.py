"""Awaitable inference: `await wf.aio.smc(model, *args)`, and so on for every algorithm."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from worldfork._awaiting import Caller, current_caller
from worldfork._errands import current_party, working_for
from worldfork._nesting import ALGORITHMS
from worldfork.worlds._canon import Canon

P = ParamSpec("P")
T = TypeVar("T")

__all__ = ["run"]


async def run(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Await `function(*args, **kwargs)`, an algorithm or a function that calls some.

    It runs on a thread of its own, and its async effects and batched functions on the caller's
    loop. Cancelling discards every particle, and runs its cleanup, before `CancelledError` reaches
    the caller.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    caller = Caller(asyncio.get_running_loop())
    context = contextvars.copy_context()
    context.run(current_caller.set, caller)

    def call() -> T:
        with working_for(current_party() or "application"):
            return function(*args, **kwargs)

    # In the loop's own pool, inferences could take every thread that their effects need.
    with ThreadPoolExecutor(1, "worldfork-aio") as thread:
        work = asyncio.wrap_future(thread.submit(context.run, call))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            caller.cancel()
            while not work.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([work])
            if not isinstance(work.exception(), Exception):
                raise
    return work.result()


def __getattr__(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    if name not in ALGORITHMS:
        raise AttributeError(f"wf.aio has no algorithm {name!r}; wf.aio.run awaits any function")

    @functools.wraps(ALGORITHMS[name], ("__name__", "__qualname__", "__doc__"))
    async def awaitable(*args: Any, **options: Any) -> Any:
        # Frozen on the loop, the world is seen between two steps of the application's tasks.
        with Canon(options.get("world"), ahead=True).opened():
            return await run(ALGORITHMS[name], *args, **options)

    return awaitable


def __dir__() -> list[str]:
    return ["run", *ALGORITHMS]

"""One outside call for many particles.

Each particle's part is an effect, so no replay repeats it. Inside that effect the particle joins
the open batch and lets the others run. The first to come back makes the call for all.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Mapping, Sized
from typing import Any, overload

import numpy as np

from worldfork import _core
from worldfork._awaiting import completed
from worldfork._options import count
from worldfork._state import effect
from worldfork.errors import ModelError, OptionError


class _Batch:
    """Calls of one function that have the same parameters."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self.calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
        self._outcome: list[Any] | Exception | None = None

    def result(self, index: int) -> Any:
        if self._outcome is None:
            try:
                self._outcome = self._call()
            except Exception as error:
                self._outcome, self._traceback = error, error.__traceback__
        if isinstance(self._outcome, Exception):
            raise self._outcome.with_traceback(self._traceback)
        return self._outcome[index]

    def _call(self) -> list[Any]:
        args, kwargs = zip(*self.calls, strict=True)
        columns = {name: [each[name] for each in kwargs] for name in kwargs[0]}
        results: Any = completed(self._fn(*map(list, zip(*args, strict=True)), **columns))
        if hasattr(results, "columns"):  # iterating over a data frame would give its columns
            results = np.asarray(results)
        listed = isinstance(results, Sized) and not isinstance(results, str | Mapping | set)
        if not listed or len(results) != len(self.calls):
            raise ModelError(
                f"the batched function {getattr(self._fn, '__name__', self._fn)} must return one "
                f"result for each of its {len(self.calls)} calls, in order; it gave "
                f"{len(results) if listed else f'a {type(results).__name__}'}"
            )
        torch = sys.modules.get("torch")  # whose copy of a row would hold the whole batch
        return [x.detach().clone() if torch and torch.is_tensor(x) else x for x in results]


class Batched:
    """A function of lists that each particle calls with its own item. `batched` makes one."""

    def __init__(self, fn: Callable[..., Any], max_size: int | None) -> None:
        if not callable(fn):
            raise OptionError(f"wf.batched takes a function, not {fn!r}")
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._max_size = None if max_size is None else count("max_size", max_size)

    def __get__(self, instance: object, owner: type | None = None) -> Batched:
        if instance is None:
            return self
        return Batched(types.MethodType(self._fn, instance), self._max_size)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (args or kwargs):
            raise ModelError("a batched function needs an argument, or it cannot count its calls")
        if _core.in_model_code():
            return effect(self._call, args, kwargs, _core.open_batches)
        return self._call(args, kwargs, lambda: None)

    def _call(self, args: Any, kwargs: Any, open_batches: Callable[[], Any]) -> Any:
        batches, batch = open_batches(), _Batch(self._fn)
        if batches is None:
            batch.calls.append((args, kwargs))
            return batch.result(0)
        identity = self._fn if isinstance(self._fn, types.MethodType) else id(self._fn)
        key = identity, self._max_size, len(args), frozenset(kwargs)
        if key not in batches or len(batches[key].calls) == self._max_size:
            batches[key] = batch
        batch = batches[key]
        index = len(batch.calls)
        batch.calls.append((args, kwargs))
        try:
            _core.wait_for_others()
        finally:
            if batches.get(key) is batch:
                del batches[key]
        return batch.result(index)


@overload
def batched(fn: Callable[..., Any], /, *, max_size: int | None = None) -> Batched: ...
@overload
def batched(*, max_size: int | None = None) -> Callable[[Callable[..., Any]], Batched]: ...
def batched(
    fn: Callable[..., Any] | None = None, /, *, max_size: int | None = None
) -> Batched | Callable[[Callable[..., Any]], Batched]:
    """Gather the particles' calls of an outside function, sync or async, into one.

    `fn` takes a list for each parameter and returns one result for each call. A model calls the
    decorated function with its own items, and gets its own result. As with `effect`, no call is
    made twice and `fn` may use no site. If it raises, each particle of the batch gets the error.

    Args:
        fn: A function or a method.
        max_size: The most calls in one batch.
    """
    return functools.partial(Batched, max_size=max_size) if fn is None else Batched(fn, max_size)

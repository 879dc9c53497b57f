"""Changes that no helper is told of, and so that a branch could not undo."""

from __future__ import annotations

import dis
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from worldfork._checks.reach import is_library
from worldfork._masks.session import current, refuse, refuse_if_masked
from worldfork.rewrite.syntax import SUPPORT

_STORES = frozenset(
    {"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_SUBSCR"}
)
_MUTATORS = frozenset(
    {"append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear"}
    | {"add", "discard", "update", "setdefault", "sort", "reverse", "fill", "next", "setattr"}
)


@functools.lru_cache(1024)
def _changes_state(code: CodeType) -> bool:
    """Whether `code` is not rewritten, and may change something that outlives its call."""
    if SUPPORT in code.co_freevars or code.co_name in ("__init__", "__new__"):
        return False
    return not _MUTATORS.isdisjoint(code.co_names) or any(
        step.opname in _STORES or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in dis.get_instructions(code)
    )


def watch_calls() -> None:
    """Until `Session.stop_watching`, refuse code that changes state and is reached with no call.

    Such are a property, an operator and a function that a library calls back.
    """
    outer: Callable[..., Any] | None = sys.gettrace()
    collecting = False

    def on_collection(phase: str, _: object) -> None:
        """The finalisers that the garbage collector calls are no part of the model."""
        nonlocal collecting
        collecting = phase == "start"

    def on_call(frame: FrameType, *event: Any) -> Any:
        name = frame.f_globals.get("__name__")
        if not (is_library(name) or collecting) and _changes_state(frame.f_code):
            refuse_if_masked(f"changes state in {frame.f_code.co_qualname}")
        return outer and outer(frame, *event)

    current().tracers = on_call, outer, on_collection
    gc.callbacks.append(on_collection)
    sys.settrace(on_call)


def held(value: Any) -> Any:
    """`value`, which is about to be assigned. An iterator could be advanced from there."""
    if isinstance(value, Iterator):
        current().iterators.append(value)
    return value


def check_no_iterator() -> None:
    """Both arms of a branch would advance an iterator that the model still holds."""
    iterators = current().iterators
    while iterators:
        if sys.getrefcount(iterators[-1]) > 2:  # the list, and the argument
            refuse("branches on a latent while it holds an iterator; make that a list")
        iterators.pop()

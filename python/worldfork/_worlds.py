"""Python models on the worlds engine."""

from __future__ import annotations

import abc
import numbers
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._checks.guard import Guard, attributes, is_table
from worldfork._process import Process


def worlds_model(model: Callable[..., Any], args: tuple[Any, ...]) -> _core.Model:
    """`model(*args)` on the worlds engine. Each inference checks that `args` stay as they are."""
    return _core.worlds_model(model, args, whole=not isinstance(model, Process))


def explain_forks(model: Callable[..., Any], args: tuple[Any, ...]) -> str:
    """How `model(*args)` forks in one simulated run, which ends before any outside call."""
    try:
        with Guard(model, args):
            obstacle = _core.fork_obstacle(model, args)
    except Exception as error:  # inference would have stopped the run at a zero weight, or will say
        return f"unknown, since a simulated run failed with {type(error).__name__}: {error}"
    if obstacle:
        return f"by replay, in time that grows with the length of the run, because {obstacle}."
    return "by copying the model's frames, so nothing runs twice."


class Summarised(abc.ABC):
    """A return value that is compared with its replay's by `summary()`."""

    @abc.abstractmethod
    def summary(self) -> object:
        """What the two must agree in."""


def alike(a: Any, b: Any) -> bool:
    """Whether two return values could be those of a run and of its replay.

    Numbers, strings, arrays, tables, containers and attributes are compared. Whatever else is of
    one type is taken to be alike, and numbers may differ by rounding.
    """
    pending, seen = [(a, b)], {}
    while pending:
        a, b = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen[id(a), id(b)] = a, b
        parts = _paired_parts(a, b)
        if parts is None:
            return False
        pending += parts
    return True


def _paired_parts(a: Any, b: Any) -> list[tuple[Any, Any]] | None:
    """The pairs that remain to be compared, or None if `a` and `b` differ already."""
    if type(a).__qualname__ != type(b).__qualname__:  # a model may define a class in each run
        return None
    if isinstance(a, float) and a == b:
        return []
    if isinstance(a, Summarised):
        return [(a.summary(), b.summary())]
    if isinstance(a, str | bytes | numbers.Rational):
        return [] if a == b else None
    if isinstance(a, float | complex | np.generic | np.ndarray):
        return _paired_elements(np.ma.filled(a, 0), np.ma.filled(b, 0))
    if is_table(a):
        return [(a.to_numpy(), b.to_numpy())]
    if isinstance(a, set | frozenset):
        return [] if len(a) == len(b) else None
    if isinstance(a, dict):
        return [(list(a.items()), list(b.items()))]
    if isinstance(a, list | tuple | deque):
        return list(zip(a, b, strict=True)) if len(a) == len(b) else None
    if callable(a):
        return []
    first, second = attributes(a), attributes(b)
    return [(first[n], second[n]) for n in first if n in second and not n.startswith("_")]


def _paired_elements(a: Any, b: Any) -> list[tuple[Any, Any]] | None:
    if a.shape != b.shape or a.dtype != b.dtype:
        return None
    if a.dtype == object:
        return list(zip(a.flat, b.flat, strict=True))
    if a.dtype.kind in "fc":
        return [] if np.allclose(a, b, rtol=1e-9, atol=1e-12, equal_nan=True) else None
    return [] if a.dtype.kind == "V" or a.tobytes() == b.tobytes() else None

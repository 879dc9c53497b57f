"""The value that is one thing where a latent condition holds, and another elsewhere."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Container
from typing import Any

import numpy as np

from worldfork._checks.reach import is_library
from worldfork._core import Expr, NumpyScalar, Recording
from worldfork._masks.buffers import Buffer, plain
from worldfork._masks.doubts import chosen
from worldfork._masks.session import current, root_of
from worldfork._symbolic import views
from worldfork._symbolic.base import Value, elementwise, ops
from worldfork.dist import Distribution

_SCALARS = (float, int, np.floating, np.integer, np.bool_)


class Unmergeable(Exception):
    """The text says what the two values are."""


def is_scalar(value: Any) -> bool:
    """Whether `value` is one number, plain or symbolic."""
    return isinstance(value, _SCALARS) or (isinstance(value, Expr) and not value.ndim)


def _is_array(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "biuf"
    return isinstance(value, Buffer) or (isinstance(value, Expr) and value.ndim > 0)


def _owner(array: Value) -> object:
    if isinstance(array, Buffer):
        return array.elements
    return views.locate(array)[0] if isinstance(array, Expr) else root_of(array)


def _describe(value: Any) -> str:
    if _is_array(value):
        return f"an array of shape {value.shape}"
    if isinstance(value, list | tuple | dict):
        return f"a {type(value).__name__} of {len(value)}"
    if value is None or isinstance(value, str):
        return repr(value)
    return "a number" if is_scalar(value) else f"a {type(value).__name__}"


class Merger:
    """Merges under one condition. A pair of objects gives one result, so aliases stay aliases."""

    def __init__(self, condition: Value, fresh: Container[int] = ()) -> None:
        self._condition, self._fresh = condition, fresh
        self._results: dict[tuple[int, int], tuple[Any, ...]] = {}

    def __call__(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if is_scalar(a) and is_scalar(b):
            return self._scalars(a, b)
        if (id(a), id(b)) not in self._results:
            self._results[id(a), id(b)] = self._objects(a, b), a, b
        return self._results[id(a), id(b)][0]

    def where(self, a: Value, b: Value) -> Value:
        """For arrays of one shape."""
        return elementwise["where"](self._condition, a, b)

    def contents(self, a: Any, b: Any) -> Any:
        """A new list or dict from two of the same length or the same keys."""
        if isinstance(a, dict):
            if list(a) != list(b):
                raise Unmergeable(
                    "a dict or an object whose keys depend on a latent, if only in order"
                )
            return {key: self(value, b[key]) for key, value in a.items()}
        if len(a) != len(b):
            raise Unmergeable(f"a {type(a).__name__} whose length depends on a latent")
        merged = list(a)
        for i in itertools.compress(itertools.count(), map(operator.is_not, a, b)):
            merged[i] = self(a[i], b[i])
        return merged

    def _scalars(self, a: Value, b: Value) -> Value:
        if a is True and b is False:
            return self._condition
        if type(a) is type(b) and not isinstance(a, Expr) and a == b:
            return a
        merged = self.where(a, b)
        numpy = isinstance(a, np.generic | NumpyScalar) and isinstance(b, np.generic | NumpyScalar)
        return chosen(merged if numpy else ops.item(merged), (a, b))

    def _objects(self, a: Any, b: Any) -> Any:
        if _is_array(a) and _is_array(b) and a.shape == b.shape:
            merged = self.where(plain(a), plain(b))
            self._tie(merged, _owner(a), _owner(b))
            return merged
        kind = type(a)
        if kind is type(b):
            if kind in (str, bytes, range, frozenset) and a == b:
                return a
            if isinstance(a, tuple):
                return getattr(kind, "_make", tuple)(self.contents(a, b))
            if kind in (list, dict):
                merged = self.contents(a, b)
                self._tie(merged, a, b)
                return merged
            if not is_library(kind.__module__) and copy.copy(a) is not a and hasattr(a, "__dict__"):
                twin = copy.copy(a)
                twin.__dict__.update(self.contents(vars(a), vars(b)))
                self._tie(vars(twin), vars(a), vars(b))
                return twin
        laws = isinstance(a, Distribution) and isinstance(b, Distribution)
        if laws and (merged := Recording.choose_law(self._condition, a, b)) is not None:
            return merged
        raise Unmergeable(f"{_describe(a)} or {_describe(b)}, as a latent decides")

    def _tie(self, merged: object, *sources: object) -> None:
        for source in sources:
            if id(source) not in self._fresh:
                current().tie(merged, source)

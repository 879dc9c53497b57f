"""The data that a model holds: in its arguments, and in the variables that its code names."""

import collections
import contextlib
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from worldfork._changed import Changed
from worldfork._checks.guard import attributes, is_table
from worldfork._checks.reach import is_library, nested_codes
from worldfork._state import Slot, is_shared

_MOST_OBJECTS = 5_000
_NUMBERS = frozenset({int, float, np.int64, np.int32, np.int16, np.int8, np.float64, np.float32})
_NUMBERS |= {type(None)}


def held(model: Any, args: tuple[Any, ...]) -> Iterator[Any]:
    """Its arrays, columns and functions, the nearest first. The numbers of a list are one array."""
    found, seen = [model, *args], set()
    for obj in found:  # it grows on the way
        if id(obj) in seen or (is_shared(obj) and not isinstance(obj, np.ndarray)):
            continue
        seen.add(id(obj))
        if isinstance(obj, np.ndarray) and obj.dtype.names:
            found += [obj[name] for name in obj.dtype.names]
            continue
        if isinstance(obj, np.ndarray) or (is_table(obj) and not hasattr(obj, "columns")):
            if not str(obj.dtype).endswith("Int128"):  # of polars, which NumPy cannot hold
                yield obj
            continue
        if (pandas := sys.modules.get("pandas")) and isinstance(obj, pandas.Categorical):
            yield pandas.Series(obj)
        elif isinstance(obj, FunctionType):
            yield obj
        if type(obj) in _NUMBERS and obj is not None:
            yield np.array(obj)
        parts = _parts(obj)
        if isinstance(obj, list | tuple | collections.deque):
            numbers, parts = _sorted_out(obj)
            with contextlib.suppress(OverflowError):
                yield np.array(numbers, float)
        found += itertools.islice(parts, max(_MOST_OBJECTS - len(found), 0))


def most_rows(model: Any, args: tuple[Any, ...]) -> int:
    """The length of the longest array, column or list among them."""
    arrays = (data for data in held(model, args) if np.ndim(data))
    return max(map(len, arrays), default=0)


def _sorted_out(parts: Iterable[Any], depth: int = 2) -> tuple[list[Any], Iterable[Any]]:
    """The numbers, those of a list of rows too, and the rest."""
    parts = list(parts)
    kinds = set(map(type, parts))
    if depth and parts and all(kind is dict or issubclass(kind, list | tuple) for kind in kinds):
        rows = (row.values() if type(row) is dict else row for row in parts)
        return _sorted_out(itertools.chain.from_iterable(rows), depth - 1)
    if kinds <= _NUMBERS:
        return parts, []
    return [x for x in parts if type(x) in _NUMBERS], [x for x in parts if type(x) not in _NUMBERS]


def _parts(obj: Any) -> Iterable[Any]:
    if isinstance(obj, dict):
        return obj.values()
    if is_table(obj):
        return obj.get_columns() if hasattr(obj, "get_columns") else [c for _, c in obj.items()]
    if isinstance(obj, FunctionType):
        return _named_by(obj)
    if isinstance(obj, Slot):
        return (obj._outside,)
    if isinstance(obj, Changed):
        return (obj.__wrapped__,)
    if isinstance(obj, functools.partial):
        return (obj.func, *obj.args, *obj.keywords.values())
    if isinstance(obj, MethodType):
        return obj.__func__, obj.__self__
    own = not is_library(type(obj).__module__) or type(obj).__name__.endswith("Namespace")
    return attributes(obj).values() if own and not isinstance(obj, type) else ()


def _named_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            yield cell.cell_contents
    if not is_library(function.__module__):
        yield from function.__defaults__ or ()
        yield from (function.__kwdefaults__ or {}).values()
        for code in nested_codes(function.__code__):
            for value in map(function.__globals__.get, code.co_names):
                yield value
                if isinstance(value, ModuleType | type):
                    members = map(vars(value).get, code.co_names)
                    yield from (x for x in members if not isinstance(x, FunctionType))

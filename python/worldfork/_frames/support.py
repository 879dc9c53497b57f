"""What resumable functions call."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterator
from operator import (
    iadd,
    iand,
    ifloordiv,
    ilshift,
    imatmul,
    imod,
    imul,
    ior,
    ipow,
    irshift,
    isub,
    itruediv,
    ixor,
)
from sys import exception
from types import GeneratorType
from typing import Any

from worldfork import _core

__all__ = ["Entered", "call", "exception", "item", "iterate", "length", "reenter"]
__all__ += ["iadd", "iand", "ifloordiv", "ilshift", "imatmul", "imod", "imul", "ior", "ipow"]
__all__ += ["irshift", "isub", "iterrows", "itruediv", "ixor", "rejoin", "whole"]

_native = _core.frame_helpers()
call, reenter = _native["call"], _native["reenter"]
item, length, whole = _native["item"], _native["length"], _native["whole"]


def iterate(items: Any) -> Iterator[Any]:
    """`iter(items)`. A column that iterates by a generator, which has no copy, is indexed."""
    iterator: Iterator[Any] = iter(items)
    if type(iterator) is GeneratorType:
        polars, pandas = sys.modules.get("polars"), sys.modules.get("pandas")
        if polars and isinstance(items, polars.Series):
            return map(items.__getitem__, range(len(items)))
        if pandas and isinstance(items, pandas.Series | pandas.Index):
            return iter(list(items))
    elif not hasattr(iterator, "__iter__"):
        return map(next, itertools.repeat(iterator))
    return iterator


def iterrows(table: Any) -> Iterator[Any]:
    """An iterator over `table.iterrows()`."""
    pandas = sys.modules.get("pandas")
    if pandas and type(table) is pandas.DataFrame:
        return map(functools.partial(_row, table), range(len(table)))
    return iterate(table.iterrows())


def _row(table: Any, position: int) -> tuple[Any, Any]:
    return table.index[position], table.iloc[position]


def rejoin(iterator: Iterator[Any], in_body: bool) -> Iterator[Any]:
    """What a loop goes over on the way back into its body, or into its `else`."""
    return itertools.chain((None,), iterator) if in_body else iter(())


class Entered:
    """Stands for a context manager that was entered before a fork."""

    __slots__ = ("manager",)

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> None:
        if isinstance(self.manager, _core.scope):
            self.manager = _core.scope(None)
            self.manager._rejoin()

    def __exit__(self, *error: Any) -> Any:
        return type(self.manager).__exit__(self.manager, *error)

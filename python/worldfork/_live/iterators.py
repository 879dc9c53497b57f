"""Iterators whose state is in plain attributes, and which can say that they need a push."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from worldfork import math
from worldfork._core import Expr
from worldfork._frames import support
from worldfork._live.masked import masks
from worldfork._live.turn import Feed, next_item

_END = object()


class Items(Iterator[Any]):
    """`more()` says whether there is another item, and `take()` then gives it."""

    __slots__ = ()

    def endless(self) -> bool:
        return False

    def feeds(self) -> int:
        """How many pushes an item takes."""
        return 0

    def more(self) -> Any:
        return True

    @abstractmethod
    def take(self) -> Any:
        """The next item."""

    def __next__(self) -> Any:
        if not self.more():
            raise StopIteration
        return self.take()


class Fed(Items):
    __slots__ = ()

    def endless(self) -> bool:
        return True

    def feeds(self) -> int:
        return 1

    def take(self) -> Any:
        return next_item()


class Counted(Items):
    """`itertools.count`, or with a `stop`, the iterator of a range."""

    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Any = 0, step: Any = 1, *, stop: Any = None) -> None:
        self.start, self.step, self.stop = start, step, stop

    def endless(self) -> bool:
        return self.stop is None

    def more(self) -> Any:
        return self.stop is None or (self.stop - self.start) * self.step > 0

    def take(self) -> Any:
        value, self.start = self.start, self.start + self.step
        return value


class Indexed(Items):
    __slots__ = ("position", "sequence")

    def __init__(self, sequence: Any) -> None:
        self.sequence, self.position = sequence, 0

    def more(self) -> Any:
        return self.position < len(self.sequence)

    def take(self) -> Any:
        self.position = self.position + 1
        return lookup(self.sequence, self.position - 1)


class Zipped(Items):
    __slots__ = ("parts", "strict")

    def __init__(self, *parts: Iterable[Any], strict: bool = False) -> None:
        self.parts, self.strict = [iterate(part) for part in parts], bool(strict) or None

    def endless(self) -> bool:
        return bool(self.parts) and all(part.endless() for part in self.parts)

    def feeds(self) -> int:
        return sum(part.feeds() for part in self.parts)

    def more(self) -> Any:
        if self.parts and all(part.more() for part in self.parts):
            return True
        if self.strict and any(part.more() for part in self.parts if not part.feeds()):
            raise ValueError("the arguments of zip() have different lengths")
        return False

    def take(self) -> Any:
        return tuple([part.take() for part in self.parts])


class Other(Items):
    """Any other iterator."""

    __slots__ = ("ahead", "iterator")

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.iterator = iterator
        self.ahead: list[Any] = []

    def more(self) -> Any:
        if not self.ahead and (item := next(self.iterator, _END)) is not _END:
            self.ahead.append(item)
        return bool(self.ahead)

    def take(self) -> Any:
        return self.ahead.pop()


CLASSES = (Fed, Counted, Indexed, Zipped, Other)


def enumerated(iterable: Iterable[Any], start: Any = 0) -> Items:
    return Zipped(Counted(start), iterable)


def iterate(items: Any) -> Items:
    """`iter(items)`."""
    if type(items) is range:
        return Counted(items.start, items.step, stop=items.stop)
    if type(items) in (list, tuple, str) or (isinstance(items, np.ndarray | Expr) and items.ndim):
        return Indexed(items)
    if isinstance(items, Items):
        return items
    return Fed() if isinstance(items, Feed) else Other(support.iterate(items))


def lookup(table: Any, index: Any) -> Any:
    """`table[index]`. A symbolic time that indexes an array stays symbolic."""
    symbolic = isinstance(index, Expr) and index._kind == "i"  # type: ignore[attr-defined]
    if symbolic and type(table) is np.ndarray and table.dtype.kind in "biuf" and table.ndim:
        return math.take(table, index)
    return found.access.load(table, index) if (found := masks()) else table[index]

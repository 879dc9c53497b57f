"""The elements of an array that is filled piece by piece."""

from __future__ import annotations

import bisect
import weakref
from typing import Any

import numpy as np

from worldfork._core import Expr
from worldfork._masks.session import refuse, root_of
from worldfork._symbolic.base import Value, ops


class Elements:
    """Each element points into one of the values that have been written, which never change.

    So a write costs what it writes, and reading an element gives the very value put there.
    """

    def __init__(self, array: Any) -> None:
        self.dtype = array.dtype
        self.slots = np.arange(array.size)
        """For each element, its place in all the pieces laid end to end."""
        self._pieces: list[Value] = [array.copy()]
        self._starts = [0, array.size]
        self._taken: dict[int, Value] = {}
        self._replaced = weakref.ref(root_of(array))

    def read(self, slots: Any) -> Value:
        """The values at these places: a NumPy value unless one is symbolic."""
        if slots.ndim == 0:
            return self._element(int(slots))
        if slots.size == 0:
            return np.empty(slots.shape, self.dtype)
        first, last = (bisect.bisect(self._starts, end) - 1 for end in (slots.min(), slots.max()))
        if first == last:
            return _take(self._pieces[first], slots - self._starts[first])
        starts = np.array(self._starts[first : last + 2])
        numbers = np.searchsorted(starts, slots, "right") - 1
        used, ranks = np.unique(numbers, return_inverse=True)
        sizes = np.diff(starts)[used]
        offsets = (np.cumsum(sizes) - sizes)[ranks.reshape(slots.shape)]
        joined = ops.join([self._pieces[first + number] for number in used])
        return _take(joined, slots - starts[numbers] + offsets)

    def _element(self, slot: int) -> Value:
        if slot not in self._taken:
            number = bisect.bisect(self._starts, slot) - 1
            piece = self._pieces[number]
            self._taken[slot] = _take(piece, slot - self._starts[number]) if piece.ndim else piece
        return self._taken[slot]

    def add(self, value: Value) -> Any:
        """Keep a copy of `value`, and give the places of its elements."""
        if self._replaced() is not None:
            refuse("writes a latent into an array that it did not make; write into a copy")
        piece = ops.convert(value, self.dtype.kind.replace("u", "i"))
        start = self._starts[-1]
        self._pieces.append(piece)
        self._starts.append(start + piece.size)
        return np.arange(start, start + piece.size).reshape(piece.shape) if piece.ndim else start


def _take(piece: Value, positions: Any) -> Value:
    return ops.gather(piece, positions) if isinstance(piece, Expr) else piece.take(positions)

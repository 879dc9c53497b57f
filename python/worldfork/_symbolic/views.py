"""Rearrangements, views and writes.

NumPy itself rearranges an array of flat positions, and the symbolic value is gathered by the
result. Where NumPy gives a view of the positions, the symbolic result is a view too: a write to
any member of a family reaches the others.
"""

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from worldfork._core import Expr, Recording
from worldfork._symbolic.base import UnsupportedError, Value, as_array, cast, ops

_WRITE_LIMIT = 20_000_000
"""Each write copies its array. This many elements may be copied in one recording."""

before_write: ContextVar[Callable[[Expr], None] | None] = ContextVar("before_write", default=None)
"""Hears of each array that is about to be changed."""


class Family:
    """An array that owns its elements, and the live views of it."""

    def __init__(self, base: Expr) -> None:
        self.base = base
        self.views: weakref.WeakValueDictionary[int, View] = weakref.WeakValueDictionary()


class View(Expr):
    """The elements of `family.base` at `positions`, which are symbolic after a latent index."""

    family: Family
    positions: Value


_families: weakref.WeakValueDictionary[int, Family] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=32)
def _counting(bits: int) -> Value:
    return np.arange(1 << bits)


def release() -> None:
    """Free the memory that was kept for the model just recorded."""
    _counting.cache_clear()


def numbered(shape: tuple[int, ...], size: int) -> Value:
    """The flat positions of an array, at a cost that does not grow with its size."""
    return _counting(size.bit_length())[:size].reshape(shape)


def locate(x: Value) -> tuple[Value, Value]:
    """The array that owns the elements of `x`, and their positions in it."""
    if isinstance(x, View):
        return x.family.base, x.positions
    return x, numbered(x.shape, x.size)


def select(base: Value, positions: Value, *, aliased: bool) -> Value:
    """The elements of `base` at `positions`, as a view if `aliased`."""
    result = ops.gather(base, positions)
    if not (aliased and isinstance(base, Expr) and base.ndim and result.ndim):
        return result
    view = View(result)
    view.family = _families.get(id(base)) or _families.setdefault(id(base), Family(base))
    view.positions = positions
    view.family.views[id(view)] = view
    return view


def rearrange(x: Value, function: Callable[[Any], Any]) -> Value:
    """Apply a function that only moves elements, and gives an array or a sequence of them."""
    x = as_array(x)
    base, source = locate(x)
    local = numbered(x.shape, x.size) if isinstance(source, Expr) else source

    def finish(moved: Value) -> Value:
        positions = moved if local is source else ops.gather(source, moved)
        return select(base, positions, aliased=np.may_share_memory(moved, local))

    moved = function(local)
    return type(moved)(map(finish, moved)) if isinstance(moved, list | tuple) else finish(moved)


def combine(pieces: list[Value], function: Callable[[list[Any]], Any]) -> Value:
    """Apply a function that only moves the elements of several arrays into one."""
    pieces = [as_array(piece) for piece in pieces]
    numbers, start = [], 0
    for piece in pieces:
        numbers.append(np.arange(start, start + piece.size).reshape(piece.shape))
        start += piece.size
    return ops.gather(ops.join(pieces), function(numbers))


def _scattered(base: Value, positions: Value, value: Value) -> Value:
    if isinstance(positions, Expr):
        value = np.broadcast_to(value, positions.shape)
        places = numbered(base.shape, base.size)
        for place, element in zip(ops.join([positions]), np.ravel(value), strict=True):
            base = np.where(places == place, element, base)
        return base

    def place_in(numbers: list[Any]) -> Any:
        flat = numbers[0].ravel()
        flat[positions] = numbers[1]
        return flat.reshape(base.shape)

    return combine([base, value], place_in)


def write(base: Value, positions: Value | None, value: Value) -> None:
    """Set `base` at `positions`, or all of it."""
    if listener := before_write.get():
        listener(base)
    value = cast(value, base.dtype)
    if positions is not None:
        copies = positions.size if isinstance(positions, Expr) else 1
        if Recording.count_copies(base, copies * base.size) > _WRITE_LIMIT:
            raise UnsupportedError("many writes into large arrays (np.stack a list instead)")
        value = _scattered(base, positions, value)
    assign(base, value)


def assign(base: Value, value: Value) -> None:
    """Replace the elements of `base`, and those of its views."""
    ops.assign(base, ops.constant_like(base, value))
    if family := _families.get(id(base)):
        for view in list(family.views.values()):
            ops.assign(view, ops.gather(base, view.positions))


def overwrite(target: Value, value: Value) -> Value:
    """Store a result as `out=target` or an in-place operator does, and give the target."""
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise TypeError(f"cannot cast a result of {value.dtype} to {target.dtype} in place")
    if value.shape != target.shape:
        value = np.broadcast_to(value, target.shape)
    if isinstance(target, View):
        write(*locate(target), value)
    elif isinstance(target, Expr):
        write(target, None, value)
    elif target.dtype == object:
        target.flat = list(np.ravel(value))
    else:
        return _replace(target, cast(value, target.dtype))
    return target


def _replace(array: Value, value: Value) -> Value:
    """After `array += latent` the name holds a symbolic value, and the array cannot.

    That is right if the name was the only way to the array, which then dies at once.
    """
    reason = "changes a shared NumPy array in place by a latent; write a = a + b for a += b"
    if array.base is not None or not array.flags.writeable:
        ops.refuse(value, reason)
    Recording.expect_death(value, array, reason)
    return value

"""NumPy's functions that make, move and join arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from worldfork._symbolic import views
from worldfork._symbolic.base import FUNCTIONS, Value, as_array, cast, implements, ops

_MOVES: list[Callable[..., Any]] = [
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.delete, np.resize),
    *(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.diagonal),
    *(np.flip, np.fliplr, np.flipud, np.roll, np.rot90, np.tile, np.repeat),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.lib.stride_tricks.sliding_window_view),
]
_JOINS: list[Callable[..., Any]] = [
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack),
]


def _move(function: Callable[..., Any], a: Value, *args: Any, **options: Any) -> Value:
    return views.rearrange(a, lambda positions: function(positions, *args, **options))


def _move_each(function: Callable[..., Any], *arrays: Value) -> Value:
    moved = tuple(_move(function, array) for array in arrays)
    return moved[0] if len(moved) == 1 else moved


def _join(
    function: Callable[..., Any], arrays: Any, *args: Any, dtype: Any = None, **options: Any
) -> Value:
    joined = views.combine(list(arrays), lambda numbers: function(numbers, *args, **options))
    return cast(joined, dtype)


def _with_zeros(function: Callable[..., Any], a: Value, *args: Any, **options: Any) -> Value:
    """For a function that moves elements and fills the rest with zeros."""
    zero = np.zeros((), as_array(a).dtype)
    return views.combine([zero, a], lambda numbers: function(numbers[1], *args, **options))


def _like(function: Callable[..., Any], a: Value, *args: Any, **options: Any) -> Value:
    """Symbolic though constant, so that latents can be assigned into it."""
    return ops.constant_like(a, function(np.zeros(a.shape, a.dtype), *args, **options))


_ADAPTERS: tuple[tuple[Any, list[Any]], ...] = (
    (_move, _MOVES),
    (_move_each, [np.atleast_1d, np.atleast_2d, np.atleast_3d]),
    (_join, _JOINS),
    (_with_zeros, [np.diag, np.diagflat, np.tril, np.triu]),
    (_like, [np.zeros_like, np.ones_like]),
)
for _adapter, _functions in _ADAPTERS:
    FUNCTIONS.update({f: functools.partial(_adapter, f) for f in _functions})

FUNCTIONS[np.empty_like] = FUNCTIONS[np.zeros_like]
FUNCTIONS[np.shape] = lambda a: a.shape
FUNCTIONS[np.ndim] = lambda a: a.ndim
FUNCTIONS[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]
FUNCTIONS[np.copy] = ops.array
FUNCTIONS[np.real] = lambda val: val


@implements(np.full_like)
def _full_like(a: Value, fill_value: Value, dtype: Any = None, *, shape: Any = None) -> Value:
    filled = np.broadcast_to(as_array(fill_value), a.shape if shape is None else shape)
    return ops.constant_like(a, cast(filled, a.dtype if dtype is None else dtype))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*arrays: Value) -> tuple[Value, ...]:
    arrays = tuple(map(as_array, arrays))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(np.broadcast_to(array, shape) for array in arrays)


@implements(np.append)
def _append(arr: Value, values: Value, axis: int | None = None) -> Value:
    return views.combine([arr, values], lambda n: np.append(n[0], n[1], axis))


@implements(np.insert)
def _insert(arr: Value, obj: Any, values: Value, axis: int | None = None) -> Value:
    values = cast(values, as_array(arr).dtype)
    return views.combine([arr, values], lambda n: np.insert(n[0], obj, n[1], axis))


@implements(np.pad)
def _pad(
    array: Value, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Value:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _move(np.pad, array, pad_width, mode)
    pieces = [array, cast(constant_values, array.dtype)]
    return views.combine(pieces, lambda n: np.pad(n[0], pad_width, mode, constant_values=n[1]))


@implements(np.block)
def _block(arrays: Any) -> Value:
    pieces: list[Value] = []

    def collect(item: Any) -> Any:
        if isinstance(item, list):
            return [collect(inner) for inner in item]
        pieces.append(item)
        return len(pieces) - 1

    def fill(item: Any, numbers: list[Any]) -> Any:
        return [fill(i, numbers) for i in item] if isinstance(item, list) else numbers[item]

    layout = collect(arrays)
    return views.combine(pieces, lambda numbers: np.block(fill(layout, numbers)))

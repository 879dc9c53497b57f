"""Reading and writing by NumPy's indices, any of which may be a latent."""

import math
from typing import Any

import numpy as np

from worldfork._checks.codes import check_index
from worldfork._core import Expr, note_narrow
from worldfork._symbolic import views
from worldfork._symbolic.base import (
    UnsupportedError,
    Value,
    as_array,
    cast,
    first_symbolic,
    implements,
    ops,
)


def _parts(key: Any) -> list[Any]:
    """The parts of an index, with containers of latents stacked."""
    parts = list(key) if isinstance(key, tuple) else [key]
    for i, part in enumerate(parts):
        boxed = isinstance(part, np.ndarray) and part.dtype == object
        if boxed or (isinstance(part, list | tuple) and first_symbolic(part) is not None):
            parts[i] = as_array(part)
    return parts


def _width(part: Any) -> int:
    """How many axes a part consumes."""
    if part is None or part is Ellipsis:
        return 0
    if isinstance(part, Expr | slice):
        return 1
    array = np.asarray(part)
    return array.ndim if array.dtype == bool else 1


def _latent_positions(shape: tuple[int, ...], parts: list[Any]) -> Value:
    """Those of the same index with zeros for its latents, plus each latent times its stride."""
    latents = {i: part for i, part in enumerate(parts) if isinstance(part, Expr)}
    for latent in map(as_array, latents.values()):
        if latent.dtype.kind == "b":
            raise UnsupportedError("a latent mask, which changes the shape (use np.where)")
        if latent.dtype.kind != "i":
            raise IndexError("an index must be an integer, a slice or an array of integers")
    zeroed = [np.zeros(p.shape, int) if i in latents else p for i, p in enumerate(parts)]
    origin = views.numbered(shape, math.prod(shape))[tuple(zeroed)]

    widths = [_width(part) for part in parts]
    spare = len(shape) - sum(widths)
    widths = [spare if part is Ellipsis else w for part, w in zip(parts, widths, strict=True)]
    total: Value = origin if np.any(origin) else None
    for i, latent in latents.items():
        axis = sum(widths[:i])
        offset = ops.position(latent, shape[axis])
        if (stride := math.prod(shape[axis + 1 :])) != 1:
            offset = offset * stride
        if latent.ndim:
            # Which element of the latent each element of the result uses.
            line = np.arange(latent.size)
            grid = np.broadcast_to(
                line.reshape(-1, *[1] * (len(shape) - axis - 1)),
                (*shape[:axis], latent.size, *shape[axis + 1 :]),
            )
            key = (*zeroed[:i], line.reshape(latent.shape), *zeroed[i + 1 :])
            offset = ops.gather(offset, grid[key])
        total = offset if total is None else total + offset
    return np.broadcast_to(total, origin.shape)


def _positions(x: Value, parts: list[Any]) -> tuple[Value, Value]:
    """The array that owns the elements of `x`, and the positions there of `x[parts]`."""
    base, source = views.locate(x)
    if first_symbolic(parts) is not None:
        local = _latent_positions(x.shape, parts)
    elif isinstance(source, Expr):
        local = views.numbered(x.shape, x.size)[tuple(parts)]
    else:
        return base, source[tuple(parts)]
    return base, local if base is x else ops.gather(source, local)


def get(x: Value, key: Any) -> Value:
    """`x[key]`, where either may be concrete."""
    check_index(key)
    parts = _parts(key)
    if first_symbolic(parts) is None:
        return views.rearrange(x, lambda positions: positions[key])
    basic = all(isinstance(part, slice) or np.ndim(part) == 0 for part in parts)
    return views.select(*_positions(x, parts), aliased=basic)


def put(x: Value, key: Any, value: Value) -> None:
    """`x[key] = value`."""
    if x.ndim == 0:
        raise TypeError("a number does not support item assignment")
    check_index(key)
    value = as_array(value)
    if isinstance(key, Expr) and as_array(key).dtype.kind == "b" and value.ndim == 0:
        mask = as_array(key).reshape(key.shape + (1,) * (x.ndim - key.ndim))
        views.overwrite(x, np.where(mask, cast(value, x.dtype), x))
    else:
        views.write(*_positions(x, _parts(key)), value)


@implements(np.take)
def take(a: Value, indices: Value, axis: int | None = None) -> Value:
    """As `np.take`."""
    a = as_array(a)
    check_index(indices)
    indices = as_array(indices)
    if axis is None:
        a, axis = np.ravel(a), 0
    if indices.dtype.kind == "b":
        indices = cast(indices, int)
    before = np.lib.array_utils.normalize_axis_index(axis, a.ndim)
    return picked(a, ops.gather(*_positions(a, [*[slice(None)] * before, indices])))


def picked(table: Value, entries: Value) -> Value:
    """`entries`, of `table`. A live model notes if arithmetic on them would round or wrap."""
    if isinstance(entries, Expr) and table.dtype not in (np.bool_, np.int64, np.float64):
        whole = np.iinfo(table.dtype) if table.dtype.kind in "iu" else None
        note_narrow(entries, *((whole.min, whole.max) if whole else (np.inf, -np.inf)))
    return entries


@implements(np.take_along_axis)
def _take_along_axis(arr: Value, indices: Value, axis: int | None = -1) -> Value:
    arr = as_array(arr)
    if axis is None:
        arr, axis = np.ravel(arr), 0
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return get(arr, tuple(key))

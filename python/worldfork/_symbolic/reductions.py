"""Reductions and running totals along axes."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from worldfork._symbolic.base import (
    FUNCTIONS,
    UnsupportedError,
    Value,
    as_array,
    as_number,
    cast,
    implements,
    ops,
)

Axes: TypeAlias = int | tuple[int, ...] | None


def reduce(rows: Callable[[Value], Value], a: Value, axis: Axes, keepdims: bool) -> Value:
    """Reduce over `axis` by a function that reduces the last axis."""
    a = as_array(a)
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    kept = [i for i in range(a.ndim) if i not in axes]
    shape = (*(a.shape[i] for i in kept), math.prod(a.shape[i] for i in axes))
    same = a.shape == shape and axes == (a.ndim - 1,)
    result = rows(a if same else np.transpose(a, (*kept, *axes)).reshape(shape))
    if keepdims:
        return ops.array(np.expand_dims(result, axes))
    return result


@implements(np.sum)
def _sum(
    a: Value, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Value = True
) -> Value:
    a = as_number(cast(a, dtype))
    if where is not True:
        a = np.where(where, a, 0)
    return reduce(lambda rows: ops.sum(rows, -1), a, axis, keepdims)


@implements(np.prod)
def _prod(a: Value, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    return reduce(lambda rows: ops.product(rows, -1), as_number(cast(a, dtype)), axis, keepdims)


def _largest(rows: Value) -> Value:
    if rows.shape[-1] == 0:
        raise ValueError("an empty array has no largest or smallest element")
    return ops.max(rows, -1)


@implements(np.max, np.amax)
def _max(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return cast(reduce(_largest, a, axis, keepdims), a.dtype)


@implements(np.min, np.amin)
def _min(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return cast(-reduce(_largest, -as_number(a), axis, keepdims), a.dtype)


@implements(np.ptp)
def _ptp(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def _count_nonzero(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return _sum(cast(a, bool), axis, keepdims=keepdims)


@implements(np.any)
def _any(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return _count_nonzero(a, axis, keepdims=keepdims) > 0


@implements(np.all)
def _all(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    return _count_nonzero(np.logical_not(a), axis, keepdims=keepdims) == 0


@implements(np.mean)
def _mean(a: Value, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    total = _sum(a, axis, dtype, keepdims=keepdims)
    return total / (a.size // max(total.size, 1))


@implements(np.average)
def _average(
    a: Value, axis: int | None = None, weights: Value = None, *, keepdims: bool = False
) -> Value:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    a, weights = as_array(a), as_array(weights)
    if weights.shape != a.shape and axis is not None:
        weights = np.swapaxes(np.reshape(weights, (1,) * (a.ndim - 1) + (-1,)), -1, axis)
    return _sum(a * weights, axis, keepdims=keepdims) / _sum(weights, axis, keepdims=keepdims)


@implements(np.var)
def _var(a: Value, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    total = _sum(np.square(a - _mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return total / max(a.size // max(total.size, 1) - ddof, 0)


@implements(np.std)
def _std(a: Value, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Value:
    return np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims))


def _first_largest(rows: Value) -> Value:
    size = rows.shape[-1]
    best = (rows == _max(rows, -1, keepdims=True)) | np.isnan(rows)
    return _min(np.where(best, np.arange(size), size - 1), -1)


@implements(np.argmax)
def _argmax(a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
    return reduce(_first_largest, a, axis, keepdims)


@implements(np.argmin)
def _argmin(a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
    return reduce(_first_largest, -as_number(a), axis, keepdims)


def logsumexp(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """log(sum(exp(a))) over `axis`, without overflow."""
    return reduce(lambda rows: ops.logsumexp(rows, -1), cast(a, float), axis, keepdims)


@implements(np.cumsum)
def _cumsum(a: Value, axis: int | None = None, dtype: Any = None) -> Value:
    a = as_number(cast(a, dtype))
    return ops.cumsum(np.ravel(a), 0) if axis is None else ops.cumsum(a, axis)


def accumulate(function: Callable[[Value, Value], Value], a: Value, axis: int = 0) -> Value:
    """As `ufunc.accumulate`."""
    if function is np.add:
        return _cumsum(a, axis)
    return np.stack(list(itertools.accumulate(np.moveaxis(a, axis, 0), function)), axis)


@implements(np.cumprod)
def _cumprod(a: Value, axis: int | None = None) -> Value:
    return accumulate(np.multiply, as_number(np.ravel(a) if axis is None else a), axis or 0)


def _neighbours(a: Value, axis: int) -> tuple[Value, Value]:
    before = (slice(None),) * normalize_axis_tuple(axis, a.ndim)[0]
    return a[(*before, slice(None, -1))], a[(*before, slice(1, None))]


@implements(np.diff)
def _diff(
    a: Value, n: int = 1, axis: int = -1, prepend: Value = None, append: Value = None
) -> Value:
    a = as_array(a)
    edge = list(a.shape)
    edge[axis] = 1
    if prepend is not None or append is not None:
        pieces = [as_array(piece) for piece in (prepend, a, append) if piece is not None]
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in pieces], axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements(np.trapezoid)
def _trapezoid(y: Value, x: Value = None, dx: Value = 1.0, axis: int = -1) -> Value:
    earlier, later = _neighbours(np.moveaxis(as_array(y), axis, -1), -1)
    if x is not None:
        x = as_array(x)
        dx = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return _sum(dx * (earlier + later) / 2, -1)


def _ranks(a: Value) -> Value:
    """Where each element of the last axis goes in a stable sort, from all comparisons."""
    size = a.shape[-1]
    if size > 256:
        raise UnsupportedError("a sort of more than 256 latent values")
    others, own = a[..., None, :], a[..., None]
    return _sum(np.where(np.tri(size, k=-1, dtype=bool), others <= own, others < own), -1)


def _sorted(a: Value, axis: int | None = -1, *, indices: bool) -> Value:
    rows = np.ravel(a) if axis is None else np.moveaxis(a, axis, -1)
    places = np.arange(rows.shape[-1])
    chosen = _ranks(rows)[..., None, :] == places[:, None]
    result = _sum(np.where(chosen, places if indices else rows[..., None, :], 0), -1)
    return result if axis is None else np.moveaxis(result, -1, axis)


FUNCTIONS[np.sort] = functools.partial(_sorted, indices=False)
FUNCTIONS[np.argsort] = functools.partial(_sorted, indices=True)


@implements(np.median)
def _median(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    def middle(rows: Value) -> Value:
        size = rows.shape[-1]
        return _mean(np.sort(rows)[..., (size - 1) // 2 : size // 2 + 1], -1)

    return reduce(middle, a, axis, keepdims)


UFUNC_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "add": _sum,
    "multiply": _prod,
    "maximum": _max,
    "minimum": _min,
    "logical_and": _all,
    "logical_or": _any,
    "logaddexp": logsumexp,
}

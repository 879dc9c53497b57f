"""Products of arrays, and `np.linalg`."""

import math
import string
from typing import Any, NamedTuple

import numpy as np

from worldfork._symbolic.base import (
    UnsupportedError,
    Value,
    as_array,
    as_number,
    cast,
    implements,
    ops,
)
from worldfork._symbolic.reductions import Axes


def matmul(a: Value, b: Value) -> Value:
    """As `a @ b`."""
    a, b = as_array(a), as_array(b)
    product = ops.matmul(a, b)
    return cast(product, bool) if a.dtype == b.dtype == bool else product


@implements(np.tensordot)
def _tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    a, b = as_array(a), as_array(b)
    if np.ndim(axes[0] if isinstance(axes, list | tuple) else axes) == 0:
        axes = ([axes[0]], [axes[1]]) if np.ndim(axes) else (range(-axes, 0), range(axes))
    count = len(axes[0])
    a = np.moveaxis(a, axes[0], range(-count, 0))
    b = np.moveaxis(b, axes[1], range(count))
    outer, inner = a.shape[: a.ndim - count], a.shape[a.ndim - count :]
    if inner != b.shape[:count]:
        raise ValueError(f"the summed axes have shapes {inner} and {b.shape[:count]}")
    size = math.prod(inner)
    return matmul(a.reshape(-1, size), b.reshape(size, -1)).reshape(outer + b.shape[count:])


@implements(np.dot)
def _dot(a: Value, b: Value) -> Value:
    a, b = as_array(a), as_array(b)
    if a.ndim == 0 or b.ndim == 0:
        return np.multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements(np.inner)
def _inner(a: Value, b: Value) -> Value:
    return np.multiply(a, b) if 0 in (np.ndim(a), np.ndim(b)) else _tensordot(a, b, (-1, -1))


@implements(np.vdot)
def _vdot(a: Value, b: Value) -> Value:
    return matmul(np.ravel(as_array(a)), np.ravel(as_array(b)))


@implements(np.outer, np.linalg.outer)
def _outer(a: Value, b: Value) -> Value:
    return np.ravel(as_array(a))[:, None] * np.ravel(as_array(b))


@implements(np.kron)
def _kron(a: Value, b: Value) -> Value:
    a, b = as_array(a), as_array(b)
    left = np.kron(np.arange(a.size).reshape(a.shape), np.ones(b.shape, int))
    right = np.kron(np.ones(a.shape, int), np.arange(b.size).reshape(b.shape))
    return ops.gather(a, left) * ops.gather(b, right)


@implements(np.trace)
def _trace(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1)


@implements(np.convolve)
def _convolve(a: Value, v: Value, mode: str = "full") -> Value:
    long, short = sorted((as_array(a), as_array(v)), key=len, reverse=True)
    size = len(short)
    padding: Any = {"full": size - 1, "same": (size // 2, (size - 1) // 2), "valid": 0}[mode]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(long, padding), size)
    return matmul(windows, short[::-1])


def _labels(subscripts: str, operands: list[Value]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with ellipses spelt out."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    hidden = [x.ndim - len(t.replace("...", "")) for t, x in zip(terms, operands, strict=True)]
    batch = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", batch)


def _aligned(x: Value, term: str, letters: str) -> Value:
    """`x` with one axis for each of `letters`, of length one where `term` lacks it."""
    present = "".join(letter for letter in letters if letter in term)
    positions = np.einsum(f"{term}->{present}", np.arange(x.size).reshape(x.shape))
    absent = tuple(i for i, letter in enumerate(letters) if letter not in term)
    return ops.gather(x, np.expand_dims(positions, absent))


def _contracted(a: Value, b: Value, kept: int) -> Value:
    """The sum of `a * b` over all but the first `kept` axes: a matrix product, where it is one."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    inner = list(range(kept, len(shape)))
    rows = [i for i in range(kept) if a.shape[i] > b.shape[i]]
    columns = [i for i in range(kept) if a.shape[i] < b.shape[i]]
    if not (inner and rows + columns) or a.shape[kept:] != b.shape[kept:] or 0 in shape:
        return np.sum(a * b, tuple(inner)) if inner else a * b
    batch = [i for i in range(kept) if a.shape[i] == b.shape[i]]

    def grouped(x: Value, *groups: list[int]) -> Value:
        sizes = [math.prod(x.shape[i] for i in group) for group in groups]
        return np.transpose(x, [i for group in groups for i in group]).reshape(sizes)

    left, right = grouped(a, batch, rows, columns + inner), grouped(b, batch, rows + inner, columns)
    order = batch + rows + columns
    return np.transpose(
        matmul(left, right).reshape([shape[i] for i in order]), np.argsort(order).tolist()
    )


@implements(np.einsum)
def _einsum(subscripts: Any, *arrays: Value, optimize: Any = False) -> Value:
    """Multiplies from left to right, and sums over each letter after its last use."""
    del optimize
    if not isinstance(subscripts, str):
        raise UnsupportedError("subscripts that are not a string")
    operands = [as_number(array) for array in arrays]
    terms, result = _labels(subscripts, operands)
    total, held = None, ""
    for i, (term, x) in enumerate(zip(terms, operands, strict=True)):
        needed = result + "".join(terms[i + 1 :])
        letters = "".join(sorted(dict.fromkeys(held + term), key=lambda c: c not in needed))
        kept = "".join(letter for letter in letters if letter in needed)
        x = _aligned(x, term, letters)
        if total is None:
            total = np.sum(x, tuple(range(len(kept), len(letters)))) if kept != letters else x
        else:
            total = _contracted(_aligned(total, held, letters), x, len(kept))
        held = kept
    return _aligned(total, held, result)


@implements(np.linalg.norm)
def _norm(x: Value, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Value:
    x = cast(x, float)
    of_vectors = x.ndim == 1 if axis is None else np.size(axis) == 1
    if ord in (None, "fro") or (of_vectors and ord == 2):
        return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
    if not of_vectors:
        raise UnsupportedError(f"the matrix norm {ord!r}")
    if abs(ord) == math.inf:
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, float, keepdims=keepdims)
    return np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@implements(np.linalg.cholesky)
def _cholesky(a: Value, /, *, upper: bool = False) -> Value:
    return ops.cholesky(a.mT).mT if upper else ops.cholesky(a)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Value, n: int) -> Value:
    if n < 0:
        return _matrix_power(_inv(a), -n)
    if n <= 1:
        return a if n else np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@implements(np.linalg.solve)
def _solve(a: Value, b: Value) -> Value:
    a, b = _square(a), as_array(b)
    return ops.solve(a, b[:, None])[..., 0] if b.ndim == 1 else ops.solve(a, b)


@implements(np.linalg.inv)
def _inv(a: Value) -> Value:
    return ops.solve(_square(a), np.eye(a.shape[-1]))


class _SignedLog(NamedTuple):
    sign: Value
    logabsdet: Value


@implements(np.linalg.slogdet)
def _slogdet(a: Value) -> _SignedLog:
    both = ops.signed_log_determinant(_square(a))
    return _SignedLog(both[..., 0], both[..., 1])


@implements(np.linalg.det)
def _det(a: Value) -> Value:
    sign, logarithm = _slogdet(a)
    return sign * np.exp(logarithm)


def _square(a: Value) -> Value:
    a = as_array(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"an array of shape {a.shape} is not of square matrices")
    return a

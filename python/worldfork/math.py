"""Functions that NumPy lacks. Each takes numbers, arrays and latents, and records."""

from typing import Any

import numpy as np

from worldfork._core import Expr
from worldfork._symbolic import indexing, reductions
from worldfork._symbolic.base import Value, as_array, cast, elementwise, ops
from worldfork._symbolic.reductions import Axes, logsumexp
from worldfork._symbolic.ufuncs import UFUNCS

__all__ = [
    "array",
    "betaln",
    "cho_solve",
    "digamma",
    "erf",
    "erfc",
    "expit",
    "gammaln",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "softmax",
    "softplus",
    "solve_triangular",
    "take",
    "xlog1py",
    "xlogy",
]


def array(values: Any) -> Value:
    """As `np.array`, which makes an array of objects from lists that hold latents."""
    return ops.array(values)


def expit(x: Value) -> Value:
    """The logistic function, 1 / (1 + exp(-x))."""
    return UFUNCS["expit"](x)


def log_expit(x: Value) -> Value:
    """log(expit(x)), accurate in both tails."""
    return UFUNCS["log_expit"](x)


def logit(p: Value) -> Value:
    """log(p / (1 - p)), the inverse of `expit`."""
    return UFUNCS["logit"](p)


def softplus(x: Value) -> Value:
    """log(1 + exp(x)), without overflow."""
    return elementwise["softplus"](x)


def gammaln(x: Value) -> Value:
    """The logarithm of the absolute value of the gamma function."""
    return UFUNCS["gammaln"](x)


def digamma(x: Value) -> Value:
    """The derivative of `gammaln`."""
    return UFUNCS["psi"](x)


def betaln(a: Value, b: Value) -> Value:
    """The logarithm of the beta function."""
    return UFUNCS["betaln"](a, b)


def erf(x: Value) -> Value:
    """The error function."""
    return UFUNCS["erf"](x)


def erfc(x: Value) -> Value:
    """1 - erf(x), accurate for large x."""
    return UFUNCS["erfc"](x)


def ndtr(x: Value) -> Value:
    """The standard normal distribution function."""
    return UFUNCS["ndtr"](x)


def log_ndtr(x: Value) -> Value:
    """log(ndtr(x)), accurate in both tails."""
    return UFUNCS["log_ndtr"](x)


def ndtri(p: Value) -> Value:
    """The standard normal quantile."""
    return UFUNCS["ndtri"](p)


def xlogy(x: Value, y: Value) -> Value:
    """x log(y), and 0 where x is 0."""
    return UFUNCS["xlogy"](x, y)


def xlog1py(x: Value, y: Value) -> Value:
    """x log(1 + y), and 0 where x is 0."""
    return UFUNCS["xlog1py"](x, y)


def log_softmax(x: Value, axis: Axes = -1) -> Value:
    """The logarithm of `softmax`, without underflow."""
    x = cast(x, float)
    return x - reductions.logsumexp(x, axis, keepdims=True)


def softmax(x: Value, axis: Axes = -1) -> Value:
    """exp(x), scaled to sum to one along `axis`."""
    return np.exp(log_softmax(x, axis))


def take(table: Any, index: Value, axis: int = 0) -> Value:
    """`table[index]` along `axis`, for a list or an array and an index that may be a latent."""
    whole = isinstance(table, list | tuple) and all(type(entry) is int for entry in table)
    table, index = np.array(table) if whole else as_array(table), as_array(index)
    if isinstance(table, Expr) or isinstance(index, Expr):
        return indexing.take(table, index, axis)
    return np.take(table, index, axis)


def solve_triangular(a: Value, b: Value, *, lower: bool) -> Value:
    """Solve `a @ x = b`, reading only the lower or the upper triangle of `a`."""
    a, b = as_array(a), as_array(b)
    if lower:
        return ops.solve_lower(a, b)
    solution = ops.solve_lower(np.flip(a, (-2, -1)), np.flip(b, -min(b.ndim, 2)))
    return np.flip(solution, -min(b.ndim, 2))


def cho_solve(factor: Value, b: Value) -> Value:
    """Solve `factor @ factor.T @ x = b`, given a lower Cholesky factor."""
    half = solve_triangular(factor, b, lower=True)
    return solve_triangular(np.matrix_transpose(as_array(factor)), half, lower=False)

"""Recorded forms of the functions of Python, NumPy and SciPy that cannot dispatch on a latent."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from worldfork import math as own
from worldfork._core import Expr, NumpyScalar
from worldfork._masks.access import Items
from worldfork._masks.branches import fork, negate, truth
from worldfork._masks.buffers import Buffer, is_latent, plain
from worldfork._masks.doubts import chosen
from worldfork._masks.loops import LatentRange
from worldfork._masks.merging import is_scalar
from worldfork._masks.session import current, refuse
from worldfork._symbolic.base import UnsupportedError, Value, as_array, cast, elementwise, ops
from worldfork._symbolic.ufuncs import UFUNCS

Function = Callable[..., Any]

_MATH_AS_NUMPY = """
    sqrt cbrt exp exp2 expm1 log1p log2 log10 sin cos tan sinh cosh tanh erf erfc gamma fabs fmod
    copysign degrees radians isnan isinf isfinite
"""
_MATH: dict[str, Function] = {
    **{name: UFUNCS[name] for name in _MATH_AS_NUMPY.split()},
    **{name: elementwise[name] for name in ("asin", "acos", "atan", "atan2")},
    **{name: elementwise[name] for name in ("asinh", "acosh", "atanh")},
    "lgamma": elementwise["gammaln"],
    "pow": UFUNCS["float_power"],
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "hypot": lambda *sides: functools.reduce(np.hypot, sides, 0.0),
    "dist": lambda p, q: np.linalg.norm(as_array(p) - as_array(q)),
    "ldexp": lambda x, exponent: x * 2.0**exponent,
    "factorial": lambda n: cast(np.rint(np.exp(own.gammaln(n + 1))), float),
    "comb": lambda n, k: np.where(k > n, 0.0, np.rint(np.exp(_log_binomial(n, k)))),
    "isclose": lambda a, b, *, rel_tol=1e-9, abs_tol=0.0: (
        (a == b) | (abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol))
    ),
}


def _log_binomial(n: Value, k: Value) -> Value:
    return own.gammaln(n + 1) - own.gammaln(k + 1) - own.gammaln(n - k + 1)


def _as_python(function: Function) -> Function:
    """A loop that applies it to the same latent in every turn records it once."""

    def call(*args: Value, **options: Any) -> Value:
        if len(args) > 1 or not is_scalar(args[0]):
            return ops.item(function(*args, **options))
        results, key = current().results, (function, id(args[0]))
        if key not in results:
            results[key] = ops.item(function(*args)), args
        return results[key][0]

    return call


def _extreme(original: Function, pairwise: Function, beats: Function) -> Function:
    def better(best: Value, item: Value) -> Value:
        """A NaN beats nothing."""
        if not isinstance(item, Expr):
            return best if math.isnan(item) else pairwise(best, item)
        result = pairwise(best, item)
        real = as_array(item).dtype.kind == "f"
        return elementwise["where"](item != item, best, result) if real else result

    def extreme(*args: Any, key: Function | None = None, **options: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        keys = items if key is None else [key(item) for item in items]
        if not items:
            return original(items, **options)
        if not is_latent(keys):
            return items[original(range(len(items)), key=keys.__getitem__)]
        if key is None and all(map(is_scalar, items)):
            return chosen(ops.item(functools.reduce(better, items)), items)
        best = keys[0], items[0]
        for pair in zip(keys[1:], items[1:], strict=True):
            branch = fork(beats(pair[0], best[0]))
            branch.second()
            best = branch.end(pair, best)
        return best[1]

    return extreme


def _any(items: Iterable[Any], test: Function = truth) -> Value:
    """Each item is computed under the mask of those before it, as it may have sites."""
    iterator, end = iter(items), object()
    found: Value = False
    while found is not True:
        branch = fork(found)
        branch.second()
        item = next(iterator, end)
        found = branch.end(True, item is not end and test(item))
        if item is end:
            break
    return found


def _fsum(items: Iterable[Value]) -> Value:
    items = list(items)
    return sum(items, 0.0) if is_latent(items) else math.fsum(items)


def _sorted(items: Iterable[Any], **options: Any) -> Any:
    items = list(items)
    if options.get("key") or not (is_latent(items) and all(map(is_scalar, items))):
        return sorted(items, **options)
    return np.sort(as_array(items)).tolist()[:: -1 if options.get("reverse") else 1]


def _as_array(original: Function) -> Function:
    def convert(values: Any, dtype: Any = None, **options: Any) -> Value:
        aliases = original is not np.array and isinstance(values, Expr | Buffer) and values.ndim
        if aliases and (dtype is None or np.dtype(dtype) == values.dtype):
            return values
        values = plain(values)
        if dtype is object or not is_latent(values):
            return original(values, dtype, **options)
        array = cast(ops.array(values), dtype)
        missing = options.get("ndmin", 0) - array.ndim
        return array.reshape((1,) * missing + array.shape) if missing > 0 else array

    return convert


def _types(value: Any) -> list[type]:
    """What `value` may be in a plain run. A merge widens the type of a number."""
    if isinstance(value, Buffer) or value.ndim:
        return [np.ndarray]
    numpy = isinstance(value, NumpyScalar)
    kinds: list[type] = [np.bool_, np.int64, np.float64] if numpy else [bool, int, float]
    return kinds[: "bif".index(value._kind) + 1]


def _of_type(question: Callable[[type], Any], value: Any) -> Any:
    answer, *others = set(map(question, _types(value)))
    if others:
        refuse("asks for the type of a latent number, which the graph does not keep")
    return answer


def _isinstance(value: Any, kinds: Any) -> Any:
    if isinstance(value, Expr | Buffer):
        return _of_type(lambda kind: issubclass(kind, kinds), value)
    return isinstance(value, kinds)


def _type(value: Any, *rest: Any, **options: Any) -> Any:
    if isinstance(value, Expr | Buffer):
        return _of_type(lambda kind: kind, value)
    return type(value, *rest, **options)


def _fill_diagonal(a: Value, val: Value) -> None:
    Items(a)[np.diag_indices(min(a.shape), a.ndim)] = val


ALWAYS: dict[Any, Function] = {
    builtins.min: _extreme(min, elementwise["minimum"], lambda a, b: a < b),
    builtins.max: _extreme(max, elementwise["maximum"], lambda a, b: a > b),
    builtins.isinstance: _isinstance,
    builtins.type: _type,
    builtins.any: _any,
    builtins.all: lambda items: negate(_any(items, negate)),
    builtins.sorted: _sorted,
    math.fsum: _fsum,
    np.fill_diagonal: _fill_diagonal,
    **{function: _as_array(function) for function in (np.array, np.asarray, np.asanyarray)},
}
"""Each stands for its function whatever the arguments."""

FOR_LATENTS: dict[Any, Function] = {
    **{getattr(math, name): _as_python(function) for name, function in _MATH.items()},
    float: lambda x: ops.item(cast(x, float)),
    int: lambda x: ops.item(cast(x, int)),
    bool: truth,
    range: LatentRange,
    **{kind: functools.partial(cast, dtype=kind) for kind in (np.float64, np.int64, np.bool_)},
    np.full: lambda shape, fill_value, dtype=None: ops.array(
        np.broadcast_to(cast(fill_value, dtype), shape)
    ),
}
"""Each stands for its function where an argument holds a latent."""


def _logsumexp(a: Value, axis: Any = None, b: Value = None, keepdims: bool = False) -> Value:
    a = as_array(a) if b is None else as_array(a) + np.log(as_array(b))
    if a.shape == (2,) and not keepdims:  # one operation, in a loop that takes one state at a time
        return np.logaddexp(a[0], a[1])
    return own.logsumexp(a, axis, keepdims=keepdims)


def _cholesky(a: Value, lower: bool = False, **_: Any) -> Value:
    a = as_array(a)
    return np.linalg.cholesky(a) if lower else np.linalg.cholesky(a.T).T


def _solve_triangular(
    a: Value, b: Value, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, **_: Any
) -> Value:
    a = as_array(a)
    if unit_diagonal:
        a = np.where(np.eye(len(a), dtype=bool), 1.0, a)
    if trans in (0, "N"):
        return own.solve_triangular(a, b, lower=lower)
    return own.solve_triangular(a.T, b, lower=not lower)


def _cho_solve(c_and_lower: tuple[Value, bool], b: Value, **_: Any) -> Value:
    factor, lower = c_and_lower
    return own.cho_solve(factor if lower else as_array(factor).T, b)


def _solve(a: Value, b: Value, *, assume_a: str | None = None, **options: Any) -> Value:
    if options.get("transposed") or assume_a not in (None, "gen", "general", "pos", "sym"):
        raise UnsupportedError("these options")
    return np.linalg.solve(as_array(a), as_array(b))


def _block_diag(*blocks: Value) -> Value:
    parts = [np.atleast_2d(as_array(block)) for block in blocks]
    rows = [[np.zeros((len(a), b.shape[1])) for b in parts] for a in parts]
    for i, part in enumerate(parts):
        rows[i][i] = part
    return np.block(rows)


def _toeplitz(c: Value) -> Value:
    lags = np.arange(len(c))
    return as_array(c)[abs(lags[:, None] - lags)]


SCIPY: dict[tuple[str, str], Function] = {
    ("special", "logsumexp"): _logsumexp,
    ("special", "softmax"): lambda x, axis=None: own.softmax(x, axis),
    ("special", "log_softmax"): lambda x, axis=None: own.log_softmax(x, axis),
    ("special", "softplus"): own.softplus,
    ("special", "factorial"): lambda n: np.exp(own.gammaln(n + 1)),
    ("special", "comb"): lambda n, k: np.where(k > n, 0.0, np.exp(_log_binomial(n, k))),
    ("linalg", "cholesky"): _cholesky,
    ("linalg", "cho_factor"): lambda a, lower=False, **_: (_cholesky(a, lower), lower),
    ("linalg", "cho_solve"): _cho_solve,
    ("linalg", "solve_triangular"): _solve_triangular,
    ("linalg", "solve"): _solve,
    ("linalg", "inv"): lambda a, **_: np.linalg.inv(as_array(a)),
    ("linalg", "det"): lambda a, **_: np.linalg.det(as_array(a)),
    ("linalg", "norm"): lambda a, *args, **options: np.linalg.norm(as_array(a), *args, **options),
    ("linalg", "block_diag"): _block_diag,
    ("linalg", "toeplitz"): _toeplitz,
}
"""As `FOR_LATENTS`, by package and name, so that SciPy need not be imported."""

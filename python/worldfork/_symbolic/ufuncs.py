"""Elementwise functions: NumPy's and SciPy's ufuncs by name, and their relatives."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from worldfork._symbolic.base import Value, as_array, as_number, cast, elementwise, implements, ops
from worldfork._symbolic.indexing import take

_SAME_NAME = """
    sign floor ceil trunc sqrt cbrt exp expm1 log log1p sin cos tan sinh cosh tanh add subtract
    multiply divide floor_divide minimum maximum hypot logaddexp less less_equal equal not_equal
    logical_not logical_and logical_or erf erfc expit gammaln log_ndtr ndtri xlogy xlog1py
"""
_OTHER_NAME = {
    "negative": "negate",
    "absolute": "abs",
    "power": "pow",
    "remainder": "mod",
    "psi": "digamma",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
}
_gammaln = elementwise["gammaln"]


def _real(x: Value) -> Value:
    return cast(x, float)


def _on_arrays(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *operands: function(*map(ops.array, operands))


def _fmod(a: Value, b: Value) -> Value:
    return np.sign(a) * (abs(a) % abs(b))


def _gamma_sign(x: Value) -> Value:
    return np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1)


def _gamma(x: Value) -> Value:
    return _gamma_sign(x) * np.exp(_gammaln(x))


def _beta(a: Value, b: Value) -> Value:
    sign = _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b)
    return sign * np.exp(_gammaln(a) + _gammaln(b) - _gammaln(a + b))


def _ignoring_nan(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda a, b: np.where(a != a, b, np.where(b != b, a, function(a, b)))


_COMPOSED: dict[str, Callable[..., Value]] = {
    "positive": operator.pos,
    "conjugate": operator.pos,
    "invert": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "greater": lambda a, b: elementwise["less"](b, a),
    "greater_equal": lambda a, b: elementwise["less_equal"](b, a),
    "divmod": lambda a, b: (a // b, a % b),
    "logical_xor": lambda a, b: (a != 0) != (b != 0),
    "square": lambda x: as_number(x) * x,
    "reciprocal": lambda x: cast(1 / x, x.dtype),
    "fabs": lambda x: abs(_real(x)),
    "rint": lambda x: elementwise["rint"](_real(x)),
    "float_power": lambda a, b: _real(a) ** b,
    "fmod": _fmod,
    "fmax": _ignoring_nan(np.maximum),
    "fmin": _ignoring_nan(np.minimum),
    "exp2": lambda x: 2.0**x,
    "exp10": lambda x: 10.0**x,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp2": lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "copysign": lambda a, b: np.where((b < 0) | (1 / b < 0), -1.0, 1.0) * abs(a),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, (np.sign(x) + 1) / 2),
    "logit": lambda p: elementwise["log"](p) - elementwise["log1p"](-_real(p)),
    "log_expit": lambda x: -elementwise["softplus"](-_real(x)),
    "ndtr": lambda x: elementwise["erfc"](x * -math.sqrt(0.5)) / 2,
    "erfinv": lambda x: elementwise["ndtri"]((x + 1) / 2) * math.sqrt(0.5),
    "gamma": _gamma,
    "betaln": lambda a, b: _gammaln(a) + _gammaln(b) - _gammaln(a + b),
    "beta": _beta,
    "loggamma": lambda x: np.where(x < 0, math.nan, _gammaln(x)),
    "erfcinv": lambda x: elementwise["ndtri"](x / 2) * -math.sqrt(0.5),
    "entr": lambda x: np.where(x < 0, -math.inf, -elementwise["xlogy"](x, x)),
}

UFUNCS: dict[str, Callable[..., Value]] = {
    **{name: elementwise[name] for name in _SAME_NAME.split()},
    **{name: elementwise[own] for name, own in _OTHER_NAME.items()},
    **{name: _on_arrays(function) for name, function in _COMPOSED.items()},
}


@implements(np.where)
def _where(condition: Value, x: Value, y: Value, /) -> Value:
    x, y = as_array(x), as_array(y)
    dtype = np.result_type(x.dtype, y.dtype)
    return ops.convert(elementwise["where"](condition, x, y), dtype.kind.replace("u", "i"))


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Value = 0) -> Value:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


@implements(np.clip)
def _clip(
    a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    for function, bound in (
        (np.maximum, a_min),
        (np.maximum, min),
        (np.minimum, a_max),
        (np.minimum, max),
    ):
        if bound is not None:
            a = function(a, bound)
    return ops.array(a)


@implements(np.round, np.around)
def _round(a: Value, decimals: int = 0) -> Value:
    return cast(np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a), a.dtype)


@implements(np.nan_to_num)
def _nan_to_num(x: Value, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    largest = np.finfo(float).max
    ends = [largest if posinf is None else posinf, -largest if neginf is None else neginf]
    return cast(_select([x != x, x == math.inf, x == -math.inf], [nan, *ends], x), x.dtype)


@implements(np.isclose)
def _isclose(a: Value, b: Value, rtol: float = 1e-5, atol: float = 1e-8) -> Value:
    return (np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)


@implements(np.polyval)
def _polyval(p: Value, x: Value) -> Value:
    x = as_array(x)
    total = np.zeros(x.shape, x.dtype)
    for coefficient in as_array(p):
        total = total * x + coefficient
    return total


@implements(np.linspace)
def _linspace(start: Value, stop: Value, num: int = 50, endpoint: bool = True) -> Value:
    start, stop = as_array(start), as_array(stop)
    return start + np.multiply.outer(np.linspace(0, 1, num, endpoint), stop - start)


_MOST_COMPARED = 32


@implements(np.searchsorted)
def _searchsorted(a: Value, v: Value, side: str = "left") -> Value:
    below = {"left": np.less, "right": np.less_equal}[side]
    a, v = as_array(a), as_array(v)
    if len(a) <= _MOST_COMPARED:
        return np.sum(below(a, np.expand_dims(v, -1)), -1)
    count: Value = 0  # of the entries known to be below, by bisection
    for power in reversed(range(len(a).bit_length())):
        probe = np.minimum(count + 2**power, len(a))
        count = np.where(below(take(a, probe - 1), v), probe, count)
    return count


@implements(np.interp)
def _interp(x: Value, xp: Value, fp: Value) -> Value:
    x, xp, fp = as_array(x), as_array(xp), as_array(fp)
    left = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    share = np.clip((x - take(xp, left)) / take(np.diff(xp), left), 0, 1)
    return take(fp, left) + share * take(np.diff(fp), left)

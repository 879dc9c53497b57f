"""Numbers for which the graph's arithmetic may not be Python's, followed to where that matters.

Where Python raises, the graph gives NaN or an infinity. A weight reports those, but a comparison
hides them. So an operation whose result reaches one is recorded again, with a check of its operand.
A large integer is rounded, which matters to a remainder.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from worldfork._checks.reach import is_library
from worldfork._core import Expr
from worldfork._masks.session import Doubt, current, refuse
from worldfork._symbolic.base import Value, as_array, ops

_LARGEST_EXACT = 2.0**53
_TINY, _BELOW_ONE = math.ulp(0), math.nextafter(1, 0)
_DOMAINS: dict[Any, tuple[float, float]] = {
    **dict.fromkeys((math.log, math.log2, math.log10), (_TINY, math.inf)),
    **dict.fromkeys((math.asin, math.acos), (-1, 1)),
    math.sqrt: (0, math.inf),
    math.log1p: (-_BELOW_ONE, math.inf),
    math.acosh: (1, math.inf),
    math.atanh: (-_BELOW_ONE, _BELOW_ONE),
}
_EXACT_UP_TO: dict[Any, int] = {math.factorial: 15, math.comb: 40}
"""Both go through the logarithm of the gamma function."""
_OPERATORS = {name.strip("_"): function for name, function in vars(operator).items()}
_WHOLE_DIVISIONS = ("floordiv", "mod")


def fail_if(condition: Value) -> None:
    """Make the runs fail that get here with this symbolic condition true."""
    recording = current().recording
    recording.begin_branch(condition)
    ops.position(ops.convert(condition, "i"), 0)  # no index is in range
    recording.begin_else()
    recording.end_branch()


def _doubts(values: Iterable[Any]) -> list[Doubt]:
    known = current().doubts
    return [known[id(value)] for value in values if id(value) in known]


def _note(result: Any, size: float) -> None:
    if size and isinstance(result, Expr) and not result.ndim:
        known = current().doubts
        known[id(result)] = Doubt(result, max([size, *(old.size for old in _doubts([result]))]))


def inherit(result: Any, operands: Iterable[Any]) -> Any:
    """`result`, which is in doubt if one of its operands is."""
    for doubt in _doubts(operands):
        _note(result, doubt.size)
    return result


def chosen(result: Any, options: Iterable[Any]) -> Any:
    """`result`, which is one of these numbers."""
    for option in options:
        if type(option) is int and abs(option) > _LARGEST_EXACT:
            _note(result, size=math.inf)
    return inherit(result, options)


def _may_raise(result: Value, failure: Callable[[], Value]) -> None:
    session, frame = current(), sys._getframe()
    while frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    line = hash((frame.f_code.co_filename, frame.f_lineno))
    if session.folding or line in session.lessons:  # any result may decide whether a loop goes on
        fail_if(failure())
    else:
        session.unchecked.append((result, line))


def _check_power(result: Value, a: Value, b: Value) -> None:
    """Zero has no negative power, and a negative number no fractional one."""
    bounds = current().recording.bounds
    whole = as_array(b).dtype.kind != "f" or (not isinstance(b, Expr) and b % 1 == 0)
    if not (bounds(a)[0] > 0 or (bounds(b)[0] >= 0 and (whole or bounds(a)[0] >= 0))):
        _may_raise(result, lambda: ((a == 0) & (b < 0)) | ((a < 0) & (np.floor(b) != b)))


def _size(value: Value) -> float:
    """A bound on the magnitude of an integer, or 1 if none is known."""
    if type(value) is int:
        return float(min(abs(value), 2 * _LARGEST_EXACT))
    bound = max(map(abs, current().recording.bounds(value)))
    return max([bound if bound < math.inf else 1, *(doubt.size for doubt in _doubts([value]))])


def operated(name: str, a: Any, b: Any, result: Any) -> Any:
    """`result`, which the operator of this name has made of `a` and `b`."""
    if not isinstance(result, Expr) or result.ndim:
        return result
    if current().doubts:
        inherit(result, (a, b))
    if type(result) is not Expr:  # NumPy's scalars raise nothing
        return result
    whole = name in ("mul", "pow") and as_array(result).dtype.kind == "i"
    if whole and name == "mul":
        _note(result, size=_size(a) * _size(b))
    elif whole and name == "pow":
        _note(result, size=2.0 ** min(math.log2(_size(a) or 1) * _size(b), 64))
    elif name in _WHOLE_DIVISIONS and any(d.size > _LARGEST_EXACT for d in _doubts([a])):
        refuse("divides an integer that may be too large for the graph to hold exactly")
    if name == "pow":
        _check_power(result, a, b)
    if name == "mod" and (doubt := current().doubts.get(id(result))):
        current().doubts[id(result)] = doubt._replace(size=_size(b))
    if name in ("truediv", *_WHOLE_DIVISIONS) and isinstance(b, Expr):
        low, high = current().recording.bounds(b)
        if not (low > 0 or high < 0):
            _may_raise(result, lambda: b == 0)
    return result


def _left_operand(a: Any, b: Any) -> Any:
    """`a`, as an array if it is a column that would not leave the operator to a latent `b`."""
    if isinstance(b, Expr):
        polars = sys.modules.get("polars")
        if isinstance(a, np.ma.MaskedArray) or (polars and isinstance(a, polars.Series)):
            return as_array(a)
    return a


def binary(name: str, a: Any, b: Any) -> Any:
    """The operator of this name."""
    result = _OPERATORS[name](_left_operand(a, b), b)
    return operated(name, a, b, result) if isinstance(result, Expr) else result


def comparison(name: str, a: Any, b: Any) -> Any:
    """The comparison of this name."""
    return getattr(operator, name)(_left_operand(a, b), b)


def negative(value: Any) -> Any:
    """`-value`."""
    return inherit(-value, (value,))


def following(function: Any, substitute: Callable[..., Any]) -> Callable[..., Any]:
    """`substitute`, which stands for `function`, with the doubts of its result noted."""

    def call(*args: Any, **options: Any) -> Any:
        result = substitute(*args, **options)
        if not isinstance(result, Expr) or not args:
            return result
        x, bounds = args[0], current().recording.bounds
        inherit(result, x if type(x) in (list, tuple) else args)
        if function in _DOMAINS and isinstance(x, Expr):
            (least, most), (low, high) = _DOMAINS[function], bounds(x)
            if not least <= low <= high <= most:
                _may_raise(result, lambda: (x < least) | (x > most))
        elif function is math.pow:
            _check_power(result, *args)
        elif function in _EXACT_UP_TO and not bounds(x)[1] <= _EXACT_UP_TO[function]:
            _note(result, size=math.inf)
        return result

    return call

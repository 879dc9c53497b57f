"""Refuses an index that has missing groups, which NumPy would take for real ones.

A missing category has the code -1, which Python takes for the last entry. The two are told apart by
where the number comes from: a -1 that the model writes or computes, as in `x[t - 1]`, means the
last entry, and one that it reads from its data means no group. So if the data hold a -1 or a null,
the model is simulated once with its subscripts checked.
"""

import contextlib
import functools
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._changed import Changed
from worldfork._checks.guard import Guard, is_table
from worldfork._checks.held import held
from worldfork._checks.reach import is_library, running_line
from worldfork._checks.subscripts import transform
from worldfork._scan import scan
from worldfork.errors import ModelError
from worldfork.rewrite import NotRewritable, Rewriter
from worldfork.rewrite.syntax import SUPPORT

_CURE = "drop those rows, or give them a category"
_SITES_PER_ROW = 10
_own_values = ContextVar[dict[int, Any]]("own_values")


class MissingGroupError(ModelError):
    """An index has an entry that stands for no group."""


def check_index(key: Any) -> None:
    """`key` is about to index an array, and must have no nulls."""
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list):
            missing = any(x is None for x in part)
        elif hasattr(part, "__array__") and type(part) is not _core.Expr:
            codes = np.asarray(part)
            missing = np.ma.is_masked(part) or (codes.dtype.kind == "f" and np.isnan(codes).any())
        else:
            continue
        if missing:
            raise MissingGroupError(f"{running_line()}: an index has missing values: {_CURE}")


def _check_codes(codes: Any) -> Any:
    """`codes`, which come from the data and are about to index an array or a list."""
    check_index(codes)
    if id(codes) in _own_values.get():
        return codes
    if isinstance(codes, int | list) or hasattr(codes, "__array__"):
        values = np.asarray(codes)
        if values.dtype.kind == "i" and (values == -1).any():
            raise MissingGroupError(
                f"{running_line()}: an index from the data is -1, the code of a missing category, "
                f"which would pick the last entry: {_CURE}; if the last is meant, use "
                "index % length"
            )
    return codes


class _Own(int):
    """A -1 with an identity."""


def _own(value: Any) -> Any:
    """`value`, which the model made with a minus sign and hands to another function."""
    if isinstance(value, int | np.integer) and value == -1:
        value = _Own(-1)
    if isinstance(value, _Own | list | np.ndarray):
        _own_values.get()[id(value)] = value
    return value


def check_run(model: Callable[..., Any], args: tuple[Any, ...]) -> None:
    """If the data may hold a missing code, one simulated run shows whether it is an index."""
    rows = max((np.size(data) for data in held(model, args) if _may_lack_codes(data)), default=0)
    if not rows:
        return
    checked, token = _callee(model), _own_values.set({})
    if checked is model:
        _core.view_samples_as(_Checked)
    try:
        with Guard(model, args), np.errstate(all="ignore"):
            _core.survey_run(checked, args, _SITES_PER_ROW * rows)
    except MissingGroupError:
        raise
    except Exception:  # the inference will say, if a run with weight meets it too
        return
    finally:
        _core.view_samples_as(None)
        _own_values.reset(token)


def _may_lack_codes(data: Any) -> bool:
    if isinstance(data, FunctionType):
        return False
    if np.ndim(data) and has_minus_one(data):
        return True
    if is_table(data) and hasattr(data, "isna"):  # the model may turn a column into codes
        return bool(data.isna().any())
    return bool(np.ma.is_masked(data)) and data.dtype.kind in "iu"


def has_minus_one(data: Any) -> bool:
    """Whether it is the integer -1, or an array or a column that holds it."""
    if type(data) is int or isinstance(data, np.signedinteger | np.floating):
        return bool(data == -1)
    if not hasattr(data, "__array__"):
        return False
    values = np.asarray(data)
    return values.dtype.kind in "if" and bool((values == -1).any())


class _Indexed:
    """Stands for `table` in a subscript, of which the parts `read` come from the data."""

    def __init__(self, table: Any, read: tuple[int, ...]) -> None:
        self._table, self._read = table, read

    def _checked(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        by_position = isinstance(self._table, np.ndarray | list | tuple)
        if by_position or type(self._table).__name__ == "_iLocIndexer":
            for i in self._read:
                _check_codes(parts[i] if i < len(parts) else None)
        return key

    def __getitem__(self, key: Any) -> Any:
        return self._table[self._checked(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._table[self._checked(key)] = value

    def __delitem__(self, key: Any) -> None:
        del self._table[key]


def _callee(function: Any) -> Any:
    """What to call in its place: it checks its subscripts, or is `function` itself."""
    if isinstance(function, Changed):
        inner = _callee(function.__wrapped__)
        rebuild, (_, *rest) = function.__reduce__()
        return function if inner is function.__wrapped__ else rebuild(inner, *rest)
    if isinstance(function, functools.partial):
        inner = _callee(function.func)
        same = inner is function.func
        return function if same else functools.partial(inner, *function.args, **function.keywords)
    if function is scan:
        return lambda step, *args, **options: function(_callee(step), *args, **options)
    owner = function if isinstance(function, FunctionType | MethodType) else type(function)
    rewritten = isinstance(function, FunctionType) and SUPPORT in function.__code__.co_freevars
    if not (rewritten or isinstance(function, type) or is_library(owner.__module__)):
        with contextlib.suppress(NotRewritable):
            return _rewriter(function)
    return function


_support = SimpleNamespace(Indexed=_Indexed, callee=_callee, own=_own, codes=_check_codes)
_rewriter = Rewriter(transform, {SUPPORT: _support})


class _Checked(np.ndarray):
    """For a model with no source: a latent that checks the arrays by which it is indexed."""

    def __getitem__(self, key: Any) -> Any:
        for part in key if isinstance(key, tuple) else (key,):
            if type(part) is not int:
                _check_codes(part)
        return super().__getitem__(key)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.take and len(args) > 1:
            _check_codes(args[1])
        result = super().__array_function__(function, types, args, options)
        return result.view(_Checked) if type(result) is np.ndarray else result

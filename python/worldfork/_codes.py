"""Refuses an index that has missing groups, which NumPy would take for real ones."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._changed import Changed
from worldfork._guard import Guard
from worldfork.errors import ModelError

_CURE = "drop those rows, or give them a category"
_DEPTH = 2  # of the containers in which codes are looked for


class MissingGroupError(ModelError):
    """An index of a latent has an entry that stands for no group."""


def check_index(key: Any, shape: tuple[int, ...]) -> None:
    """`key` is about to index a latent array of this shape.

    A missing category has the code -1. That is told from an index of the last entry by the narrow
    type that pandas gives codes, or, as after `pd.factorize`, by every group having its own too.
    """
    for part in key if isinstance(key, tuple) else (key,):
        if not (isinstance(part, list) or hasattr(part, "__array__")) or type(part) is _core.Expr:
            continue
        if isinstance(part, list):
            missing, codes = any(x is None for x in part), np.empty(0)
        else:
            codes = np.asarray(part)
            missing = np.ma.is_masked(part) or bool(
                codes.dtype.kind == "f" and np.isnan(codes).any()
            )
        if missing:
            raise MissingGroupError(f"an index has missing values: {_CURE}")
        if codes.ndim and _has_minus_one(codes):
            whole = codes.ndim == 1 and (groups := int(codes.max()) + 1) > 1 and groups in shape
            if codes.itemsize <= 2 or (whole and len(np.unique(codes)) == groups + 1):
                raise MissingGroupError(
                    "an index holds -1, the code of a missing category, which would pick the last "
                    f"entry: {_CURE}; if the last is meant, use index % length"
                )


def _has_minus_one(values: np.ndarray) -> bool:
    return values.dtype.kind == "i" and values.size > 0 and values.min() == -1


class _Checked(np.ndarray):
    """An array that checks its indices, as do the arrays made from it."""

    def __getitem__(self, key: Any) -> Any:
        check_index(key, self.shape)
        return super().__getitem__(key)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.take and len(args) > 1:
            check_index(args[1], np.shape(args[0]))
        result = super().__array_function__(function, types, args, options)
        return result.view(_Checked) if type(result) is np.ndarray else result


def check_run(model: Callable[..., Any], args: tuple[Any, ...]) -> None:
    """For the worlds engine, whose latents are plain arrays.

    If the model's data may hold a missing code, one simulated run shows whether it is an index.
    """
    if not any(_may_lack_codes(x, _DEPTH) for x in _inputs(model, args)):
        return
    _core.view_samples_as(_Checked)
    try:
        with Guard(model, args), np.errstate(all="ignore"):
            _core.survey_run(model, args)
    except MissingGroupError:
        raise
    except Exception:  # the inference will say, if a run with weight meets it too
        return
    finally:
        _core.view_samples_as(None)


def _inputs(model: Any, args: Iterable[Any]) -> Iterator[Any]:
    """The arguments, and the variables that the model's own code names."""
    yield from args
    if isinstance(model, Changed):
        yield from _inputs(model.__wrapped__, ())
    elif isinstance(model, functools.partial):
        yield from _inputs(model.func, (*model.args, *model.keywords.values()))
    elif hasattr(model, "__globals__"):
        yield from map(model.__globals__.get, model.__code__.co_names)
        for cell in model.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                yield cell.cell_contents


def _may_lack_codes(data: Any, depth: int) -> bool:
    if isinstance(data, np.ndarray):
        return data.dtype.kind in "iu" and (np.ma.is_masked(data) or _has_minus_one(data))
    if pandas := sys.modules.get("pandas"):
        if isinstance(data, pandas.DataFrame):
            return any(_may_lack_codes(column, 0) for _, column in data.items())
        if isinstance(data, pandas.Series | pandas.Categorical):
            if data.dtype.kind == "O":  # text or categories, which the model may turn into codes
                return bool(data.isna().any())
            return _has_minus_one(np.asarray(data))
    if depth and isinstance(data, dict | tuple):
        items = data.values() if isinstance(data, dict) else data
        return any(_may_lack_codes(item, depth - 1) for item in items)
    return False

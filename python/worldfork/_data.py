"""Turns data as people hold it into arrays of floats, with NaN for whatever is missing."""

import numbers
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork._symbolic.base import Deferred
from worldfork.errors import DataError

_BOOL, _INT, _REAL = range(3)  # as the native DType
_DTYPES = {"b": _BOOL, "i": _INT, "u": _INT, "f": _REAL}
_NULL_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")


def clean(value: object) -> tuple[NDArray[np.float64], int] | list[Any] | Any:
    """The elements and their native dtype; or, if some are symbolic, the value, or nested lists."""
    if isinstance(value, Deferred):
        value = value.read()
        return value if isinstance(value, _core.Expr) else clean(value)
    if isinstance(value, np.ma.MaskedArray):
        floats, dtype = clean(np.where(np.ma.getmaskarray(value), 0, value.data))
        return np.where(np.ma.getmaskarray(value), np.nan, floats), dtype
    array = np.asarray(value)
    if array.dtype.kind in _DTYPES:
        return np.asarray(array, np.float64, order="C"), _DTYPES[array.dtype.kind]
    if array.dtype.kind in "mM":
        raise DataError(f"expected numbers, but found {array.dtype}; convert it to days or seconds")
    if array.dtype.kind != "O":
        raise DataError(_not_numeric(array.item(0) if array.size else value))
    if any(isinstance(element, _core.Expr) for element in array.flat):
        return array.tolist()
    elements = [_number(element) for element in array.flat]
    return np.array(elements, np.float64).reshape(array.shape), _REAL


def _number(element: object) -> float:
    if type(element).__name__ in _NULL_TYPES:
        return np.nan
    if isinstance(element, numbers.Real | Decimal | np.bool_):
        return float(element)
    raise DataError(_not_numeric(element))


def _not_numeric(element: object) -> str:
    cure = "; convert text to numbers, or categories to codes" if isinstance(element, str) else ""
    return f"expected numbers, but found the {type(element).__name__} {element!r:.60}{cure}"

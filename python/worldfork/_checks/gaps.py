"""Tells a missing observation from a NaN that the model computed.

Arithmetic passes a NaN on with its sign. The processor sets the sign of one that it makes, and a
written or parsed NaN has none. So a NaN with a sign that no gap in the model's data has is suspect,
and one more run shows whether NumPy made it.
"""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._checks.guard import is_table
from worldfork._checks.held import held
from worldfork._checks.reach import is_library, nested_codes, running_line
from worldfork.errors import DataError

_SPELLINGS = frozenset({"nan", "NaN", "NA", "ma"})


class ComputedGapError(DataError):
    """An observation is NaN, and not because data are missing."""


def vet(model: Callable[..., Any], args: tuple[Any, ...], site: str, signed: bool) -> None:
    """`site` has no mask, and observes a NaN of this sign. Raises if the model computed that."""
    # The library's own step of a live model stands for its items, whose gaps have no sign.
    has_gaps = isinstance(model, FunctionType) and is_library(model.__module__)
    if has_gaps and not signed:
        return
    for sign in (sign for data in held(model, args) for sign in _signs(data)):
        if sign == signed:
            return
        has_gaps = True
    line = _invalid_operation(model, args)
    if line or (signed and not has_gaps):
        raise ComputedGapError(
            f"{site}: the observed value is a NaN that the model computed"
            f"{line and f' at {line}'}, as 0/0 and log(-1) are, and no gap in its data; if it "
            "does mean missing, say so with mask=~np.isnan(value)"
        )


def _signs(data: Any) -> Iterator[bool]:
    """Those of the NaNs that it holds, or that its gaps become."""
    if isinstance(data, FunctionType):
        codes = () if is_library(data.__module__) else nested_codes(data.__code__)
        if any(not _SPELLINGS.isdisjoint(c.co_names) or "nan" in c.co_consts for c in codes):
            yield False
        return
    values = np.asarray(data)
    if values.dtype.kind == "O" and not is_table(data):
        values = np.array([np.nan if x is None else x for x in values.flat if _is_real(x)], float)
    if values.dtype.kind == "f":
        yield from map(bool, np.unique(np.signbit(values[np.isnan(values)])))
    elif values.dtype.kind == "O" and is_table(data):
        gaps = data.isna() if hasattr(data, "isna") else data.is_null()
        yield from (False,) if gaps.any() else ()
    if np.ma.is_masked(data):
        yield False


def _is_real(element: object) -> bool:
    return element is None or isinstance(element, float | np.floating)


def _invalid_operation(model: Callable[..., Any], args: tuple[Any, ...]) -> str:
    """The first line of a run at which NumPy or SciPy makes a NaN of numbers, or nothing."""
    lines: list[str] = []

    def note(*_: object) -> None:
        lines.append(running_line())

    with contextlib.ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore", invalid="call", call=note))
        if special := sys.modules.get("scipy.special"):
            stack.enter_context(special.errstate(domain="raise"))
        try:
            _core.rehearse(model, args, _core.Limits())
        except Exception as error:
            if special and isinstance(error, special.SpecialFunctionError):
                last = traceback.extract_tb(error.__traceback__)[-1]
                lines.append(f"{last.filename}:{last.lineno}")
    return lines[0] if lines else ""

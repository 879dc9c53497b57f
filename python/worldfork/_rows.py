"""Tells the rows of a fit from new rows, which must not take the latents that belong to the old."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork._checks.guard import is_table, named_arguments
from worldfork._data import clean
from worldfork.errors import DataError

_MOST_ROWS, _MOST_ENTRIES, _MOST_COLUMNS, _DEEPEST = 128, 16, 256, 2
_PLAIN = (int, float, np.generic, type(None), list, tuple, np.ndarray)


class Column(NamedTuple):
    """The length of an argument, and the first entries of some of its rows."""

    length: int
    sample: NDArray[np.float64]


Rows: TypeAlias = Mapping[str, Column]


def rows_of(model: Callable[..., Any], args: tuple[Any, ...]) -> Rows:
    """Of each numeric argument, and each column of a table or a dict."""
    samples = ((name, len(x), _sample(x, len(x))) for name, x in _columns(model, args))
    return {name: Column(n, sample) for name, n, sample in samples if sample is not None}


def refuse_new_rows(
    fitted: Rows,
    draws: _core.Draws,
    model: Callable[..., Any],
    args: tuple[Any, ...],
    ignored: list[Any],
) -> None:
    """Fails if an argument with a latent for each row no longer begins with the rows of the fit.

    Missing values match anything. An argument that equals one of `ignored` only gives a shape.
    """
    for name, now in _columns(model, args):
        if name not in fitted or _agree(_sample(now, fitted[name].length), fitted[name].sample):
            continue
        length, own = fitted[name].length, _sample(now, len(now))
        if any(len(x) == len(now) and _agree(own, _sample(x, len(x))) for x in ignored):
            continue
        latents = {
            address[0] if type(address) is tuple else address for address in draws.latents(0)
        }
        for site in draws.names:
            first = site[0] if type(site) is tuple else site
            if first in latents and draws.shape(site)[:1] == (length,):
                raise DataError(
                    f"the latent {site!r} has an entry for each of the {length:,} rows that "
                    f"'{name}' had in the fit, and those rows have changed. If they are new cases, "
                    f"pass redraw={site!r}; if they are the same cases, or the latent is not "
                    "theirs, pass redraw=()"
                )


def _columns(model: Callable[..., Any], args: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    pending = [(name, value, 0) for name, value in named_arguments(model, args)]
    for name, value, depth in pending:
        if isinstance(value, list | tuple | np.ndarray) or is_table(value):
            if hasattr(value, "columns"):
                value = {key: value[key] for key in value.columns[:_MOST_COLUMNS]}
            elif type(value) is tuple and not all(map(np.isscalar, value[:1])):
                value = dict(enumerate(value[:_MOST_COLUMNS]))
            elif getattr(value, "ndim", 1) > 0 and len(value) > 1:
                yield name, value
        if isinstance(value, dict) and depth < _DEEPEST and len(value) <= _MOST_COLUMNS:
            pending += [(f"{name}[{key!r}]", each, depth + 1) for key, each in value.items()]


def _sample(column: Any, length: int) -> NDArray[np.float64] | None:
    """The rows that stand for a column of this length; None unless they are numbers."""
    rows = getattr(column, "iloc", column)[: length : -(-length // _MOST_ROWS)]
    if isinstance(rows, np.ndarray):
        rows = rows[(slice(None), *[slice(_MOST_ENTRIES)] * (rows.ndim - 1))]
    elif isinstance(rows, list | tuple) and not isinstance(rows[0], _PLAIN):
        return None
    try:
        floats = np.asarray(clean(rows)[0], float)
        return floats.reshape(len(rows), -1)[:, :_MOST_ENTRIES].copy()
    except Exception:  # each library has errors of its own for what is no number
        return None


def _agree(a: NDArray[np.float64] | None, b: NDArray[np.float64] | None) -> bool:
    if a is None or b is None or a.shape[1] != b.shape[1]:
        return True
    a, b = a[: len(b)], b[: len(a)]
    return bool(np.all(np.isclose(a, b, rtol=1e-6, atol=0) | np.isnan(a) | np.isnan(b)))

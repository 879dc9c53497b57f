"""Named dimensions and their coordinates."""

import datetime
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork.errors import DataError, OptionError
from worldfork.select import Name, parts_of

Dims: TypeAlias = Mapping[Any, str | Sequence[str]]
Coords: TypeAlias = Mapping[str, Iterable[Any]]


class Axis(NamedTuple):
    name: str | None
    values: NDArray[Any]


def plain_axes(draws: _core.Draws, name: Name) -> tuple[Axis, ...]:
    """Unnamed. A family's coordinates are the integers in its addresses."""
    shape = draws.shape(name)
    coords = [np.arange(extent) for extent in shape]
    if grid := len(shape) - len(draws.site_shape(name)):
        paths = [address for address in draws.addresses(name) if address is not None]
        rows = [[part for part in parts_of(path) if isinstance(part, int)] for path in paths]
        if {len(row) for row in rows} == {grid}:
            for axis, column in enumerate(zip(*rows, strict=True)):
                if len(taken := np.unique(column)) == shape[axis]:
                    coords[axis] = taken
    return tuple(Axis(None, values) for values in coords)


def named_axes(
    draws: _core.Draws, name: Name, dims: str | Sequence[str], coords: Coords
) -> tuple[Axis, ...]:
    """The axes of a name, the first of which take the names in `dims`."""
    names = [dims] if isinstance(dims, str) else list(dims)
    axes = list(plain_axes(draws, name))
    if len(names) > len(axes) or len(set(names)) < len(names):
        raise OptionError(
            f"{name!r} has shape {draws.shape(name)}, so it cannot take the dimensions {names}"
        )
    for position, dim in enumerate(names):
        if not isinstance(dim, str):
            raise OptionError(f"dims must name each dimension with a string, not {dim!r}")
        values = coordinates(dim, coords[dim]) if dim in coords else axes[position].values
        if len(values) != len(axes[position].values):
            raise DataError(
                f"{dim!r} has {len(values)} coordinates, but {name!r} has "
                f"{len(axes[position].values)} entries along it"
            )
        axes[position] = Axis(dim, values)
    return tuple(axes)


def extended(fitted: Sequence[Axis], plain: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """The axes of a prediction, with the labels of its fit. Further groups are "new 1" etc."""

    def one(old: Axis, now: Axis) -> Axis:
        added = len(now.values) - len(old.values)
        if added == 0:
            return old
        if added < 0 or old.values.dtype.kind != "U":
            return now
        unused = (x for k in itertools.count(1) if (x := f"new {k}") not in old.values)
        return Axis(old.name, np.append(old.values, list(itertools.islice(unused, added))))

    return tuple(map(one, fitted, plain)) if len(fitted) == len(plain) else plain


def coordinates(dim: str, given: Iterable[Any]) -> NDArray[Any]:
    """Numbers or times if all are such, and otherwise text."""
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise OptionError(f"the coordinates of {dim!r} must be in order, such as a list")
    if hasattr(given, "columns"):
        raise OptionError(f"the coordinates of {dim!r} must be one column, not a data frame")
    values = places(given if hasattr(given, "__array__") else list(given))
    if values.ndim != 1 or values.dtype.kind not in "biufM":
        values = np.array(
            [str(value) for value in (values.tolist() if values.ndim == 1 else given)]
        )
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < len(values):
        raise DataError(
            f"{dim!r} has the coordinate {str(distinct[counts.argmax()])!r} more than once"
        )
    return values


def places(given: Any) -> NDArray[Any]:
    """As an array, in which pandas' periods and Python's dates are local NumPy times."""
    values = np.array(given)
    if values.dtype.kind == "S":
        return values.astype(str)
    if values.dtype != object or values.ndim != 1 or not len(values):
        return values
    items = [x.to_timestamp() if hasattr(x, "to_timestamp") else x for x in values]
    if all(isinstance(x, datetime.date) for x in items):
        local = [x.replace(tzinfo=None) if isinstance(x, datetime.datetime) else x for x in items]
        return np.array([x if x == x else None for x in local], "M8[us]")
    return np.array(items) if all(isinstance(x, numbers.Real) for x in items) else values


def check_used(dims: Dims, coords: Coords) -> None:
    used = {
        dim for names in dims.values() for dim in ([names] if isinstance(names, str) else names)
    }
    for dim in coords.keys() - used:
        raise OptionError(f"coords has {dim!r}, but no site has that dimension in dims")


def entry_labels(draws: _core.Draws, name: Name, axes: Sequence[Axis] | None) -> list[str]:
    """For each entry a label such as `a[north]`; empty where no site fills it."""
    plain = draws.labels(name)
    if not axes:
        return plain
    texts = [
        np.datetime_as_string(x, unit="auto") if x.dtype.kind == "M" else x.astype(str)
        for _, x in axes
    ]
    stem = _core.label(name)
    entries = zip(plain, itertools.product(*texts), strict=True)
    return [own and f"{stem}[{', '.join(entry)}]" for own, entry in entries]

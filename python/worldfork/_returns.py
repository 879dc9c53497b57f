"""The return values of many runs, in one form on both engines.

Numbers, arrays and regular lists of them become one array with runs first. A tuple or a dict
becomes a tuple or a dict of such. Anything else becomes an array of objects.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from worldfork._core import Expr
from worldfork._tree import LEAF, Structure, flatten, unflatten
from worldfork.errors import RecordingError

_NUMBERS = frozenset({float, int, bool, np.float64, np.int64, np.bool_})


def _shape(value: Any) -> tuple[int, ...] | None:
    """The shape of a number, a numeric array or a regular list of them; otherwise None."""
    if type(value) in _NUMBERS:
        return ()
    if isinstance(value, Expr):
        return tuple(value.shape)
    if isinstance(value, list | tuple):
        shapes = set(map(_shape, value)) or {()}
        inner = shapes.pop()
        return None if shapes or inner is None else (len(value), *inner)
    if not hasattr(value, "__array__") or isinstance(value, type):
        return None
    array = np.asarray(value)
    if array.dtype == object:
        return _shape(array.tolist())
    return array.shape if array.dtype.kind in "biuf" else None


def _objects(values: Sequence[Any]) -> Any:
    return np.fromiter(values, object, len(values))


class Layout(NamedTuple):
    """A return value without its numbers and arrays."""

    structure: Structure
    forms: tuple[Any, ...]
    """For each leaf: `list` or `np.ndarray` where it is numeric, else the string that it is."""

    def unpack(self, leaves: Sequence[Any], runs: int) -> Any:
        """The return values, from each numeric leaf's array over the runs."""
        arrays = iter(leaves)
        columns = ((form, next(arrays) if isinstance(form, type) else None) for form in self.forms)
        return _gathered(self.structure, columns, runs)


def split(value: Any) -> tuple[list[Any], Layout]:
    """The numbers and arrays in the return value of one run, and the rest of it."""
    leaves, structure = flatten(value, lambda x: type(x) is list and _shape(x) is not None)
    forms: list[Any] = []
    for leaf in leaves:
        if isinstance(leaf, str | bytes):
            forms.append(leaf)
        elif type(leaf) is list or _shape(leaf) is not None:
            forms.append(list if type(leaf) is list else np.ndarray)
        else:
            raise RecordingError(
                f"the model returns a {type(leaf).__name__}; return numbers, arrays and strings, "
                "or tuples, lists, dicts and dataclasses of them"
            )
    numeric = [leaf for leaf in leaves if not isinstance(leaf, str | bytes)]
    return numeric, Layout(structure, tuple(forms))


def _count(structure: Structure) -> int:
    return 1 if structure == LEAF else sum(map(_count, structure.children))


def _gathered(structure: Structure, columns: Iterator[tuple[Any, Any]], runs: int) -> Any:
    kind = structure.kind
    if kind is not None and (kind is dict or issubclass(kind, tuple)):
        children = [_gathered(child, columns, runs) for child in structure.children]
        return unflatten(structure._replace(children=(LEAF,) * len(children)), children)
    own = [next(columns) for _ in range(_count(structure))]
    if kind is None and own[0][1] is not None:
        return own[0][1]
    leaves = [
        [form] * runs
        if array is None
        else array.tolist()
        if form is list or array.ndim == 1
        else array
        for form, array in own
    ]
    if not leaves and kind is type(None):
        return np.full(runs, None)
    return _objects([unflatten(structure, [leaf[i] for leaf in leaves]) for i in range(runs)])


def stack(values: Sequence[Any]) -> Any:
    """The return values of runs on the worlds engine. A masked entry becomes NaN, as on a graph."""
    kinds = set(map(type, values))
    if not values or type(None) in kinds:
        return _objects(values)
    first = values[0]
    if len(kinds) == 1:
        keys: Any = None
        if type(first) is dict and all(value.keys() == first.keys() for value in values):
            keys = first.keys()
        elif isinstance(first, tuple) and all(len(value) == len(first) for value in values):
            keys = range(len(first))
        if keys is not None:
            parts = [stack([value[key] for value in values]) for key in keys]
            if type(first) is dict:
                return dict(zip(keys, parts, strict=True))
            return getattr(first, "_make", tuple)(parts)
    if _shape(list(values)) is None or any(issubclass(kind, tuple) for kind in kinds):
        return _objects(values)
    if any(hasattr(kind, "filled") for kind in kinds):
        values = [np.ma.asarray(value, float).filled(np.nan) for value in values]
    array = np.array(values)
    return np.array(array.tolist()) if array.dtype == object else array


def _run(stacked: Any, index: int) -> Any:
    leaves, structure = flatten(stacked)
    return unflatten(structure, [leaf[index] for leaf in leaves])


def join(parts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """The return values of several results, with these numbers of runs, as those of one."""
    leaves, structures = zip(*map(flatten, parts), strict=True)
    forms = {tuple((leaf.shape[1:], leaf.dtype == object) for leaf in own) for own in leaves}
    if len(forms) == 1 and all(structure == structures[0] for structure in structures):
        return unflatten(structures[0], list(map(np.concatenate, zip(*leaves, strict=True))))
    return stack([_run(part, i) for part, n in zip(parts, sizes, strict=True) for i in range(n)])

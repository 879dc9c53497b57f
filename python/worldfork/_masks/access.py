"""Reading and changing the items and attributes of objects, where a key may be a latent."""

from __future__ import annotations

import functools
import operator
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from worldfork._core import Expr
from worldfork._masks import doubts
from worldfork._masks.branches import both, truth
from worldfork._masks.buffers import Buffer, is_latent, look_up, plain
from worldfork._masks.journal import touch
from worldfork._masks.merging import Merger, Unmergeable, is_scalar
from worldfork._masks.session import current, refuse, refuse_if_masked, root_of
from worldfork._symbolic.base import Value, cast, ops


def _choose(condition: Value, a: Any, b: Any) -> Any:
    try:
        return Merger(condition)(a, b)
    except Unmergeable as error:
        refuse(f"looks up {error}; only numbers can depend on a latent")


def _position(index: Value, length: int) -> Value:
    if index.ndim or index.dtype.kind == "f":
        raise TypeError("the index of a sequence must be an integer or a slice")
    return ops.item(ops.position(cast(index, int), length))


def _item_at(items: Sequence[Any], index: Value) -> Any:
    position = _position(index, len(items))
    if all(map(is_scalar, items)):
        return doubts.chosen(ops.item(ops.gather(list(items), position)), items)
    chosen = items[-1]
    for i, item in enumerate(items[:-1]):
        chosen = _choose(position == i, item, chosen)
    return chosen


def _equal(key: Any, other: Any) -> Value:
    """`key == other`, where only `key` holds latents."""
    if isinstance(key, tuple):
        alike = isinstance(other, tuple) and len(key) == len(other)
        return alike and functools.reduce(both, map(_equal, key, other), True)
    return (is_scalar(other) or not isinstance(key, Expr)) and truth(key == other)


def _matches(table: Any, key: Any) -> Iterator[tuple[Any, Value]]:
    """Each key of `table` that the latent `key` may equal, and whether it does."""
    for other in table:
        if (same := _equal(key, other)) is not False:
            yield other, same


def _entry_number(matches: list[tuple[Any, Value]]) -> Value:
    """Which of them holds. It is out of range if none does."""
    if not matches:
        raise KeyError("a latent, which no key can equal")
    return len(matches) - sum((len(matches) - i) * same for i, (_, same) in enumerate(matches))


def get(table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    """`table.get(key, default)`."""
    if not is_latent(key):
        return table.get(key, default)
    for other, same in _matches(table, key):
        default = _choose(same, table[other], default)
    return default


def contains(item: Any, container: Any) -> Value:
    """`item in container`."""
    if isinstance(container, Expr | Buffer | np.ndarray):
        return truth(np.any(container == item))
    if isinstance(container, range) and container.step == 1 and isinstance(item, Expr):
        return truth((item >= container.start) & (item < container.stop) & (item % 1 == 0))
    if is_latent(item) and isinstance(container, list | tuple | set | frozenset | dict | range):
        return truth(sum(same for _, same in _matches(container, item)))
    return item in container


def identical(a: Any, b: Any) -> bool:
    """`a is b`."""
    if a is b or a is None or b is None:
        return a is b
    flag = {type(a), type(b)} & {bool} and is_latent((a, b))
    if flag or any(current().is_tied(getattr(x, "__dict__", x)) for x in (a, b)):
        refuse("uses `is` on a value that a latent chose; use `==`")
    return False


def matched(subject: Any) -> Any:
    """The subject of a `match` whose patterns ask for a type, or for True or False."""
    if is_latent(subject):
        refuse("matches a latent with a type, True or False; use `if`")
    return subject


def load(obj: Any, key: Any) -> Any:
    """`obj[key]`."""
    if type(obj) is defaultdict and key not in obj:
        refuse_if_masked("adds a key to a defaultdict")
    if type(key) is int or isinstance(obj, Buffer):
        return obj[key]
    if not is_latent(key := plain(key)):
        return obj[key]
    if type(obj) is np.ndarray:
        return look_up(obj, key, root_of(obj))
    if isinstance(obj, list | tuple | range) and isinstance(key, Expr):
        return _item_at(obj, key)
    if type(obj) is dict:
        matches = list(_matches(obj, key))
        return _item_at([obj[other] for other, _ in matches], _entry_number(matches))
    if (table := _pandas_table(obj, key)) is not None:
        return load(table, key)
    return obj[key]


def _pandas_table(obj: Any, key: Any) -> Any:
    """A dict or an array that gives the number which `obj[key]` does, for a Series or `iloc`."""
    pandas, parts = sys.modules.get("pandas"), key if isinstance(key, tuple) else (key,)
    if not pandas or not all(map(is_scalar, parts)):
        return None
    if type(obj) is pandas.Series:
        labelled = obj.index.is_unique and obj.index.dtype.kind in "iu"
        return dict(zip(obj.index.tolist(), obj.to_numpy(), strict=True)) if labelled else None
    if type(obj) is type(pandas.Series().iloc) and obj.obj.ndim == len(parts):
        values = obj.obj.to_numpy()
        return values if values.dtype.kind in "biuf" else None
    return None


def writable(obj: Any, *values: Any) -> Any:
    """`obj`, which is about to be changed in place with the help of `values`."""
    if isinstance(obj, list | dict):
        touch(obj)
    elif type(obj) is np.ndarray and obj.dtype != object:
        session = current()
        if session.arms or is_latent(plain(values)):
            session.take_latents(obj)
        session.check_untied(root_of(obj))
    elif not isinstance(obj, Expr | Buffer):
        refuse_if_masked(f"changes a {type(obj).__name__}")
    return obj


class Items:
    """`Items(obj)[key]` is the target `obj[key]` of an assignment."""

    def __init__(self, obj: Any) -> None:
        self._obj = obj

    def __getitem__(self, key: Any) -> Any:
        item = load(self._obj, key)
        # An augmented assignment stores its result, so it may work on a copy.
        return (
            item.copy() if isinstance(self._obj, np.ndarray | Buffer) and is_latent(key) else item
        )

    def __delitem__(self, key: Any) -> None:
        del writable(self._obj)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        obj = writable(self._obj, key, value)
        if isinstance(obj, list) and isinstance(key, Expr):
            position = _position(key, len(obj))
            obj[:] = [_choose(position == i, value, old) for i, old in enumerate(obj)]
        elif type(obj) is dict and is_latent(key):
            matches = list(_matches(obj, key))
            _position(_entry_number(matches), len(matches))
            obj.update({other: _choose(same, value, obj[other]) for other, same in matches})
        else:
            obj[plain(key) if isinstance(obj, Expr | np.ndarray) else key] = value


def owner(obj: Any) -> Any:
    """`obj`, an attribute of which is about to be assigned."""
    plain_object = hasattr(obj, "__dict__") and not getattr(obj, "__slots__", None)
    if plain_object and not isinstance(obj, type | ModuleType):
        touch(vars(obj))
    else:
        refuse_if_masked(f"assigns an attribute of a {type(obj).__name__}")
    return obj


def update(name: str, target: Any, value: Any) -> Any:
    """The result of an augmented assignment; `name` is that of its method."""
    if hasattr(type(target), name):
        writable(target, value)
    return doubts.operated(name[3:-2], target, value, getattr(operator, name)(target, value))

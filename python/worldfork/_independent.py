"""A loop whose steps can run alone."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, overload

import numpy as np

from worldfork import _core
from worldfork.select import Name

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Name)
Result = TypeVar("Result")


@overload
def independent(  # type: ignore[overload-overlap]
    name: Name, fn: Callable[[Item], Result], items: Mapping[Key, Item]
) -> dict[Key, Result]: ...
@overload
def independent(
    name: Name, fn: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]: ...
def independent(name: Name, fn: Callable[[Any], Any], items: Iterable[Any]) -> Any:
    """Call `fn(item)` for each item, and return the results.

    A site `"z"` of item `i` has the address `(name, i, "z")`. The items of a mapping are its
    values, addressed by their keys, and give a dict; those of a data frame are its rows.

    The calls must not affect one another. If nothing is scored after the region, a Markov move
    inside one call then runs that call alone.
    """
    keys: Any = None
    if isinstance(items, Mapping):
        keys, items = list(items), items.values()
    if hasattr(items, "columns"):
        items = np.asarray(items)
    if not isinstance(items, list | tuple | range | np.ndarray):
        items = list(items)
    count = len(items)
    results = [None] * count
    with _core.scope(name):  # type: ignore[arg-type]
        index = _core.next_key(0, count)
        while index < count:
            with _core.scope(index if keys is None else keys[index]):
                results[index] = fn(items[index])
            index = _core.next_key(index + 1, count)
    return results if keys is None else dict(zip(keys, results, strict=True))

"""A mapping of which each run keeps only the entries that it has changed."""

from __future__ import annotations

import collections
import copy
from collections.abc import ItemsView, Iterator, KeysView, MutableMapping, ValuesView
from typing import Any

from worldfork._state import Fixed, private_copy, shared_objects
from worldfork.worlds._system import System

_ATOMS = {int, float, bool, str, bytes, type(None)}

# A run's state is one dict, which is the quickest thing to fork. These keys are not entries.
_FROZEN = Fixed()  # the snapshot
_DELETED = Fixed()  # a dict whose keys have been deleted from the snapshot
_COPIES = Fixed()  # the run's copies of the snapshot's objects, by identity, which keeps aliases


class _Snapshot(Fixed):
    def __init__(self, entries: dict[Any, Any]) -> None:
        memo = dict(shared_objects())
        self.entries = {
            key: value if type(value) in _ATOMS else private_copy(value, f"its entry {key!r}", memo)
            for key, value in entries.items()
        }
        self.identities = set(map(id, memo.values()))


class Mapping(System[dict[Any, Any]], MutableMapping[Any, Any]):
    """A dict that forks. It takes the arguments of `dict`.

    Values may be changed in place: a run copies one when it first reads it. A fork costs as much as
    the entries that its run has written or so copied, whatever the size of the rest.
    """

    def __init__(self, entries: Any = (), /, **named: Any) -> None:
        super().__init__(dict(entries, **named))

    def freeze(self, state: dict[Any, Any]) -> dict[Any, Any]:
        """Copies every entry."""
        return {_FROZEN: _Snapshot(dict(state))}

    def copy(self, state: dict[Any, Any]) -> dict[Any, Any]:
        """Shares the snapshot."""
        return dict(state) if len(state) == 1 else super().copy(state)

    def describe(self) -> dict[Any, Any]:
        """A dict."""
        return {key: self[key] for key in self}

    def __getitem__(self, key: Any) -> Any:
        own = self._home.get()
        if key in own or _FROZEN not in own or key in own.get(_DELETED, ()):
            return own[key]
        snapshot = own[_FROZEN]
        value = snapshot.entries[key]
        if type(value) in _ATOMS:
            return value
        copies = own.setdefault(_COPIES, {})
        made: dict[int, Any] = {}
        memo: Any = collections.ChainMap(made, copies, shared_objects())
        own[key] = copy.deepcopy(value, memo)
        copies.update({number: made[number] for number in made.keys() & snapshot.identities})
        return own[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._home.get()[key] = value

    def __delitem__(self, key: Any) -> None:
        own = self._home.get()
        if _inherits(own, key):
            own.setdefault(_DELETED, {})[key] = None
            own.pop(key, None)
        else:
            del own[key]

    def __contains__(self, key: object) -> bool:
        own = self._home.get()
        return key in own or _inherits(own, key)

    def __iter__(self) -> Iterator[Any]:
        own = self._home.get()
        entries = own[_FROZEN].entries if _FROZEN in own else ()
        deleted = own.get(_DELETED, ())
        return iter([key for key in entries if key not in deleted] + _added(own))

    def __len__(self) -> int:
        own = self._home.get()
        if _FROZEN not in own:
            return len(own)
        return len(own[_FROZEN].entries) - len(own.get(_DELETED, ())) + len(_added(own))

    def keys(self) -> KeysView[Any]:
        """The keys as they are now. Like `values` and `items`, it does not follow later changes."""
        return dict.fromkeys(self).keys()

    def values(self) -> ValuesView[Any]:
        """The values as they are now."""
        return self.describe().values()

    def items(self) -> ItemsView[Any, Any]:
        """The entries as they are now."""
        return self.describe().items()

    def popitem(self) -> tuple[Any, Any]:
        """Removes and returns the newest entry."""
        for key in reversed(list(self)):
            return key, self.pop(key)
        raise KeyError("the mapping is empty")

    def clear(self) -> None:
        """Removes every entry."""
        for key in self:
            del self[key]

    def __repr__(self) -> str:
        return f"Mapping({self.describe()!r})"


def _inherits(own: dict[Any, Any], key: Any) -> bool:
    return _FROZEN in own and key in own[_FROZEN].entries and key not in own.get(_DELETED, ())


def _added(own: dict[Any, Any]) -> list[Any]:
    return [key for key in own if type(key) is not Fixed and not _inherits(own, key)]

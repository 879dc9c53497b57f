"""Conditions, and the two arms of a branch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import CellType
from typing import Any

import numpy as np

from worldfork._core import Expr
from worldfork._masks.buffers import Buffer
from worldfork._masks.doubts import fail_if
from worldfork._masks.effects import check_no_iterator, watch_calls
from worldfork._masks.elements import Elements
from worldfork._masks.journal import UNBOUND, PartlyBound, restore, save, touch, unwrap
from worldfork._masks.merging import Merger, Unmergeable
from worldfork._masks.session import Arm, Lost, current, refuse
from worldfork._symbolic.base import Value, elementwise, ops

Variables = Mapping[str, CellType]


def truth(value: Any) -> Value:
    """`bool(value)`, symbolic for a latent."""
    if isinstance(value, Buffer):
        value = value.read()
    if not isinstance(value, Expr):
        return bool(value)
    if value.size != 1:
        raise ValueError("the truth value of an array with more than one element is ambiguous")
    return ops.item(ops.convert(value, "b"))


def negate(value: Any) -> Value:
    """`not value`."""
    value = truth(value)
    return not value if isinstance(value, bool) else ops.item(elementwise["logical_not"](value))


def both(a: Value, b: Value) -> Value:
    """`a and b`, of two results of `truth`."""
    if isinstance(a, bool):
        return a and b
    return (b and a) if isinstance(b, bool) else a & b


class Decided:
    """A branch on a plain value, with the methods of `Branch`."""

    def __init__(self, first: bool) -> None:
        self.first = first

    def second(self) -> bool:
        return not self.first

    def end(self, a: Any = None, b: Any = None) -> Any:
        return a if self.first else b

    def close(self) -> None:
        """There is nothing to merge."""


_DECIDED = Decided(False), Decided(True)


class Branch:
    """A branch on a latent. The first arm runs until `second`, and the other until `end`."""

    first = True

    def __init__(self, condition: Value, spot: int | None, variables: Variables) -> None:
        self._session, self._condition, self._variables = current(), condition, variables
        self.arm = Arm(condition, spot)
        self._after: dict[int, Any] = {}
        check_no_iterator()
        if not self._session.arms:
            watch_calls()
        self._session.recording.begin_branch(condition)
        self._session.arms.append(self.arm)
        for cell in variables.values():
            touch(cell)

    def second(self) -> bool:
        """Undo the first arm."""
        self._check_innermost()
        for key, (obj, before) in self.arm.before.items():
            self._after[key] = save(obj)
            restore(obj, before)
        self.arm.first = False
        self._session.recording.begin_else()
        return True

    def end(self, a: Any = None, b: Any = None) -> Any:
        """Merge what the arms have changed, and their values `a` and `b`."""
        self._check_innermost()
        arms = self._session.arms
        arms.pop()
        if not arms:
            self._session.stop_watching()
        self._session.recording.end_branch()
        merge = Merger(self._condition, self.arm.fresh)
        try:
            # An object is brought up to date before those that may hold it.
            for obj, before in sorted(self.arm.before.values(), key=_depth):
                first, second = self._after.get(id(obj), before), save(obj)
                restore(obj, self._merged(merge, obj, first, second))
            return merge(a, b)
        except Unmergeable as error:
            refuse(f"makes {error}; only numbers can depend on a latent")
        finally:
            if arms:
                arms[-1].fresh.update(self.arm.fresh)
            for table in (self.arm.before, self.arm.fresh, self._after):
                table.clear()

    def close(self) -> None:
        """End a branch that has no second arm."""
        self.second()
        self.end()

    def _check_innermost(self) -> None:
        if self._session.arms[-1] is not self.arm:
            refuse("leaves a branch on a latent by an exception")

    def _merged(self, merge: Merger, obj: Any, first: Any, second: Any) -> Any:
        if isinstance(obj, CellType):
            return self._variable(merge, obj, first, second)
        self._session.check_untied(obj)
        if isinstance(obj, Expr):
            return merge.where(first, second)
        if not isinstance(obj, Elements):
            return merge.contents(first, second)
        changed = np.flatnonzero(first != second)
        if changed.size:
            where = changed[0] if changed.size == 1 else changed
            second[where] = obj.add(merge.where(obj.read(first[where]), obj.read(second[where])))
        return second

    def _variable(self, merge: Merger, cell: CellType, first: Any, second: Any) -> Any:
        if first is second:
            return first
        (first, in_first), (second, in_second) = unwrap(first), unwrap(second)
        value = self._value(merge, cell, first, second)
        if (in_first is True and in_second is True) or isinstance(value, Lost):
            return value
        if (self._name(cell) or "").startswith("."):  # the rewriting's own are read only once set
            return value
        return PartlyBound(value, merge(in_first, in_second))

    def _name(self, cell: CellType) -> str | None:
        return next((name for name, own in self._variables.items() if own is cell), None)

    def _value(self, merge: Merger, cell: CellType, first: Any, second: Any) -> Any:
        if first is UNBOUND or isinstance(second, Lost):
            return second
        if second is UNBOUND or isinstance(first, Lost):
            return first
        try:
            return merge(first, second)
        except Unmergeable as error:
            if (name := self._name(cell)) is None:
                raise
            return Lost(cell, name, str(error))


def _depth(entry: tuple[Any, Any]) -> int:
    return 0 if isinstance(entry[0], Expr | Elements) else 2 if type(entry[0]) is CellType else 1


def fork(
    test: Any, spot: int | None = None, variables: Any = None, names: Iterable[str] = ()
) -> Branch | Decided:
    """Begin a branch that may assign the variables of these names."""
    condition = test if isinstance(test, bool) else truth(test)
    if isinstance(condition, bool):
        return _DECIDED[condition]
    if spot is not None and any(arm.spot == spot for arm in current().arms):
        refuse("recurses under a condition on a latent, so its runs differ in size without bound")
    return Branch(condition, spot, {name: variables[name] for name in names})


def defer_error() -> bool:
    """Inside a branch on a latent, make the runs that get here fail, and return True."""
    arms = current().arms
    if arms:
        ops.position(ops.convert(arms[-1].condition, "i"), 0)  # no index is in range
    return bool(arms)


def bound(state: Any) -> Any:
    """The value of a variable. The runs that have not assigned it fail."""
    if type(state) is not PartlyBound:
        return state
    session = current()
    if state.where is not True and not session.folding:
        fail_if(negate(state.where))
        if not session.arms:
            state.where = True
    return state.value


def mask() -> Value:
    """Whether the run is in every arm that is open."""
    reached: Value = True
    for arm in current().arms:
        reached = both(reached, arm.condition if arm.first else negate(arm.condition))
    return reached

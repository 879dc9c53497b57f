"""The states of the things that a model can change, saved before an arm changes them."""

from __future__ import annotations

import contextlib
from types import CellType
from typing import Any, NoReturn

from worldfork._core import Expr
from worldfork._masks.elements import Elements
from worldfork._masks.session import Lost, current, refuse
from worldfork._symbolic import views

UNBOUND = object()
"""The state of a variable with no value."""


class PartlyBound:
    """What a variable holds that only some runs have assigned. Rewritten code unwraps it."""

    def __init__(self, value: Any, where: Any) -> None:
        self.value, self.where = value, where

    def _refuse(self, *_: object) -> NoReturn:
        refuse("reads a variable that only some runs assign; give it a value before the branch")

    __bool__ = __eq__ = __hash__ = __repr__ = _refuse


def unwrap(state: Any) -> tuple[Any, Any]:
    """The state of a variable in the runs that have assigned it, and whether this is one."""
    if type(state) is PartlyBound:
        return state.value, state.where
    return state, state is not UNBOUND


def save(obj: Any) -> Any:
    """The state of a variable's cell, a list, a dict, a symbolic array or a buffer's elements."""
    if isinstance(obj, CellType):
        try:
            return obj.cell_contents
        except ValueError:
            return current().lost.get(id(obj), UNBOUND)
    if isinstance(obj, Elements):
        return obj.slots.copy()
    if isinstance(obj, Expr):
        return Expr(obj)
    return list(obj) if isinstance(obj, list) else dict(obj)


def restore(obj: Any, state: Any) -> None:
    """The inverse of `save`."""
    if isinstance(obj, CellType):
        _bind(obj, state)
    elif isinstance(obj, Elements):
        obj.slots[...] = state
    elif isinstance(obj, Expr):
        views.assign(obj, state)
    elif isinstance(obj, list):
        obj[:] = state
    else:
        obj.clear()
        dict.update(obj, state)


def _bind(cell: CellType, state: Any) -> None:
    if isinstance(state, Lost):
        current().lost[id(cell)] = state
    elif state is UNBOUND:
        current().lost.pop(id(cell), None)
    else:
        cell.cell_contents = state
        return
    with contextlib.suppress(ValueError):
        del cell.cell_contents


def touch(obj: Any) -> None:
    """To be called before `obj` is changed."""
    session = current()
    if session.ties:
        session.check_untied(obj)
    entry = None
    for arm in reversed(session.arms):
        if id(obj) in arm.before or id(obj) in arm.fresh:
            return
        arm.before[id(obj)] = entry = entry or (obj, save(obj))


def note_fresh(obj: object) -> None:
    """`obj` has just been made."""
    if arms := current().arms:
        arms[-1].fresh[id(obj)] = obj

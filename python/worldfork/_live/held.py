"""A waiting run as a private copy of its objects, which costs far less to make and to restore than
its form. Only objects that hold nothing but other objects and numbers are kept so."""

from __future__ import annotations

from typing import Any

from worldfork import _core
from worldfork._frames.copying import SHARE, Copier, Rule, Uncopyable
from worldfork._live.frames import Entered, Scope
from worldfork._live.state import is_library_class, known_rule
from worldfork._state import shared_objects
from worldfork.dist._base import Native


def _refuse(obj: Any, copier: Copier) -> Any:
    raise Uncopyable(type(obj).__qualname__)


def _entered(obj: Entered, copier: Copier) -> Entered:
    return Entered(copier(obj.manager)) if type(obj.manager) is Scope else _refuse(obj, copier)


class _Rules:
    """What the native copier asks of Python."""

    def __init__(self, outside: dict[int, Any]) -> None:
        self.outside_objects = outside.values()
        self.shared_objects = shared_objects()

    def rule(self, kind: type) -> Rule:
        if issubclass(kind, Native):
            return SHARE if is_library_class(kind) else _refuse
        if kind is Entered:
            return _entered
        rule = SHARE if issubclass(kind, type) else known_rule(kind)
        return _refuse if callable(rule) else rule


class Holder:
    """Copies the runs of one push, until it meets one that needs its form."""

    def __init__(self, outside: dict[int, Any]) -> None:
        self.outside = outside
        self.copy = _core.CopyRules(_Rules(outside)).copy
        self._willing = True

    def hold(self, value: Any) -> Any:
        """A copy of `value`, or None."""
        held = self.copy(value) if self._willing else None
        self._willing = held is not None
        return held

"""What exists before an inference starts, and so belongs to no world."""

from __future__ import annotations

import gc
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from worldfork._checks.guard import Guard
from worldfork._checks.reach import Reach, is_library, leads_to_tasks
from worldfork._state import Fixed, is_shared
from worldfork.errors import ModelError

_ATOMS = {float, int, bool, str, bytes, type(None), np.float64, np.int64}
_CODE = (type, types.FunctionType, types.ModuleType)


class Outside:
    """The objects that a model reaches through its arguments and the variables that it names."""

    def __init__(
        self, model: Callable[..., Any], args: tuple[Any, ...], *, watched: bool = True
    ) -> None:
        """Unless they are `watched`, `unchanged` does not look inside the variables."""
        self._variables = Reach(model, args, into_shared=watched).variables
        # A search is bounded, and large arguments leave it no room for the helpers.
        if any(map(gc.is_tracked, args)):
            self._variables += Reach(model, ()).variables
        self.objects = _walk([model, *args, *(value for _, value in self._variables)])
        namespaces = [vars(obj) for obj in self.objects if _has_variables(obj)]
        self._namespaces = [(space, dict(space)) for space in namespaces]
        values = [value for _, value in self._variables]
        values += [v for space in namespaces for k, v in space.items() if not k.startswith("__")]
        data = {id(v): v for v in values if type(v) not in _ATOMS and not isinstance(v, _CODE)}
        self._guards = [_guard(value) for value in data.values() if watched]

    def unchanged(self) -> bool:
        """Whether the variables, and what they hold, are as they were, random generators apart."""
        # A cursor asks at each push, and generators would take most of the time.
        for get, value in self._variables:
            if get() is not value:
                return False
        for space, before in self._namespaces:
            if not _same(space, before):
                return False
        return not self._guards or all(g is not None and g.intact() for g in self._guards)


def _has_variables(obj: Any) -> bool:
    if isinstance(obj, types.FunctionType):
        return bool(vars(obj)) and not is_library(obj.__module__)
    return isinstance(obj, type) and not is_library(obj.__module__)


def _same(space: Any, before: dict[str, Any]) -> bool:
    names = (name for name in {*space, *before} if not name.startswith("__"))
    return all(space.get(name) is before.get(name) for name in names)


def _guard(value: Any) -> Guard | None:
    """None for an iterator, of which it cannot be told."""
    try:
        return None if isinstance(value, Iterator) else Guard(_guard, (value,), read_only=True)
    except ModelError:
        return None


def _walk(roots: Iterable[Any]) -> list[Any]:
    found: dict[int, Any] = {}
    pending = list(roots)
    for obj in pending:
        if id(obj) not in found:
            found[id(obj)] = obj
            children = _children(obj)
            if not _ATOMS.issuperset(map(type, children)):
                pending += [child for child in children if type(child) not in _ATOMS]
    return list(found.values())


def _children(obj: Any) -> list[Any]:
    if isinstance(obj, types.ModuleType | types.FrameType | types.CodeType | Fixed) or is_shared(
        obj
    ):
        return []
    if leads_to_tasks(obj):
        return []
    if isinstance(obj, types.FunctionType):
        return [obj.__closure__, obj.__defaults__, obj.__kwdefaults__, *vars(obj).values()]
    if isinstance(obj, type):
        return [] if is_library(obj.__module__) else [*vars(obj).values(), *obj.__bases__]
    if isinstance(obj, np.ndarray):
        return [obj.base, *(obj.flat if obj.dtype == object else ()), *gc.get_referents(obj)]
    if type(obj).__name__ == "cython_function_or_method":  # it holds its module's globals
        return []
    return gc.get_referents(obj)

"""Takes systems and resources out of what a run returns: afterwards they would be the caller's."""

import collections
import contextlib
import copy
import functools
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from worldfork._checks.guard import attributes, is_table
from worldfork._state import Fixed, Slot, is_shared, shared_objects
from worldfork.errors import ModelError
from worldfork.worlds._array import Part
from worldfork.worlds._scope import Descriptor
from worldfork.worlds._system import System, World

_ATOMS = {int, float, bool, str, bytes, type(None), np.float64, np.int64}


def plain(result: Any, opaque: Mapping[int, str]) -> Any:
    """`result`, or a copy with plain values in their places. `opaque` names the resources."""
    found = _held_by(result, opaque)
    if not found:
        return result
    memo = shared_objects() | {id(each): _described(each, opaque) for each in found}
    with contextlib.suppress(TypeError, RecursionError):  # it cannot be copied
        result = copy.deepcopy(result, memo)
    if left := _held_by(result, opaque):
        name = opaque.get(id(left[0]), type(left[0]).__name__)
        raise ModelError(
            f"the model returns '{name}' inside a closure or an object that cannot be copied, "
            "where it would outlive its run: return plain values that are read from it"
        )
    return result


def _described(part: Any, opaque: Mapping[int, str]) -> Any:
    if isinstance(part, Part):
        return np.array(part)
    if isinstance(part, World):
        return {name: system.describe() for name, system in part.items()}
    return part.describe() if isinstance(part, System) else Descriptor(opaque[id(part)], "released")


def _held_by(root: Any, opaque: Mapping[int, str]) -> list[Any]:
    found, seen, pending = [], {}, [root]
    while pending:
        obj = pending.pop()
        if type(obj) in _ATOMS or id(obj) in seen:
            continue
        seen[id(obj)] = obj
        if id(obj) in opaque or isinstance(obj, Part | World | System):
            found.append(obj)
        elif not is_shared(obj):
            pending += _children(obj)
    return found


def _children(obj: Any) -> Iterable[Any]:
    if isinstance(obj, type | types.ModuleType | Fixed | Slot):
        return ()
    if isinstance(obj, np.ndarray):
        return obj.flat if obj.dtype == object else ()
    if isinstance(obj, types.FunctionType):
        return (*(obj.__closure__ or ()), obj.__defaults__, obj.__kwdefaults__)
    if isinstance(obj, types.CellType):
        return () if obj == types.CellType() else (obj.cell_contents,)
    if isinstance(obj, types.MethodType):
        return (obj.__self__,)
    if isinstance(obj, functools.partial):
        return obj.func, obj.args, obj.keywords
    if is_table(obj):
        return ()
    items: Iterable[Any] = ()
    if isinstance(obj, dict):
        items = (*obj, *obj.values())
    elif isinstance(obj, tuple | list | set | frozenset | collections.deque):
        items = obj
    return (*items, *attributes(obj).values())

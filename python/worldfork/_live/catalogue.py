"""What a model reaches outside itself, under names that another process would give them too."""

from __future__ import annotations

import builtins
import collections
import dis
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._changed import Changed
from worldfork._checks.guard import attributes
from worldfork._checks.reach import is_library
from worldfork._state import is_shared
from worldfork.native import NativeModel
from worldfork.rewrite.source import CodeTable, nested_code

ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic)
_MAPPINGS = (collections.UserDict, collections.ChainMap)
Children = Iterator[tuple[str, Any]]
_names: CodeTable[tuple[set[str], list[str]]] = CodeTable()


class Catalogue:
    """The objects that the arguments, globals and closures of a model lead to."""

    def __init__(self, model: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.objects: dict[str, Any] = {}
        seen: set[int] = set()
        for name, obj in paths(model, args, lambda x: () if is_flat(x) else children(x)):
            if not isinstance(obj, ATOMS) and id(obj) not in seen:
                seen.add(id(obj))
                self.objects[name] = obj


def paths(
    model: Any, args: tuple[Any, ...], inside: Callable[[Any], Iterable[tuple[str, Any]]]
) -> list[tuple[str, Any]]:
    """Each name with its value: also plain values, and objects that have an earlier name."""
    found = [("model", model), *((f"args[{i}]", arg) for i, arg in enumerate(args))]
    seen: set[int] = set()
    for name, obj in found:  # it grows on the way
        # Whether equal tuples are one object is an accident.
        if not isinstance(obj, ATOMS) and (id(obj) not in seen or type(obj) is tuple):
            seen.add(id(obj))
            found += [(name + step, child) for step, child in inside(obj)]
    return found


def is_flat(obj: Any) -> bool:
    """Whether it is a list or a tuple of plain values."""
    return type(obj) in (list, tuple) and all(issubclass(k, ATOMS) for k in set(map(type, obj)))


def is_users(obj: FunctionType | type) -> bool:
    module = obj.__globals__.get("__name__") if isinstance(obj, FunctionType) else obj.__module__
    return not is_library(module)


def _is_written(name: str, member: Any) -> bool:
    """Whether a member of a class is its author's. What Python adds differs between versions."""
    if isinstance(member, FunctionType):
        generated = member.__code__.co_filename == "<string>" or not is_users(member)
        return not (name.startswith("__annotate") or (name.startswith("_") and generated))
    return not (name.startswith("_") and name.endswith("_"))


def plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def children(obj: Any) -> Children:
    if is_shared(obj) or isinstance(obj, ModuleType):
        return
    if isinstance(obj, FunctionType):
        yield from _named_by(obj) if is_users(obj) else ()
    elif isinstance(obj, type):
        for base in filter(is_users, obj.__mro__):
            members = sorted(vars(base).items())
            yield from ((f".{k}", v) for k, v in members if _is_written(k, v))
    elif isinstance(obj, CellType):
        if obj != CellType():
            yield "", obj.cell_contents
    elif isinstance(obj, list | tuple | collections.deque):
        yield from ((f"[{i}]", item) for i, item in enumerate(obj))
    elif isinstance(obj, dict | MappingProxyType) or type(obj) in _MAPPINGS:
        for i, (key, value) in enumerate(obj.items()):
            if isinstance(key, ATOMS):
                yield f"[{plain(key)!r}]", value
            else:
                yield from {f"[key {i}]": key, f"[value {i}]": value}.items()
    elif isinstance(obj, functools.partial):
        yield from {".func": obj.func, ".args": obj.args, ".keywords": obj.keywords}.items()
    elif isinstance(obj, MethodType | staticmethod | classmethod):
        yield from {".func": obj.__func__, ".self": getattr(obj, "__self__", None)}.items()
    elif isinstance(obj, _core.Selector | _core.Kernel | _core.Policy):
        yield from _made_from(obj)
    elif is_users(type(obj)):
        yield ":class", type(obj)
        yield from ((f".{k}", v) for k, v in sorted(attributes(obj).items()))
    elif isinstance(obj, NativeModel):
        yield ":name", obj.__name__
    elif isinstance(obj, Changed):
        yield from {":wrapped": obj.__wrapped__, f":{obj.how.name}": obj.values}.items()
    elif type(obj).__name__ in ("rv_continuous_frozen", "rv_discrete_frozen"):
        yield from {".name": obj.dist.name, ".args": obj.args, ".kwds": obj.kwds}.items()
    elif hasattr(obj, "__wrapped__"):
        yield ":wrapped", obj.__wrapped__
    elif type(obj).__name__ in ("SimpleNamespace", "Namespace"):
        yield from ((f".{k}", v) for k, v in sorted(vars(obj).items()))


def _made_from(obj: Any) -> Children:
    """The public call that made it, without the arguments that are at their defaults."""
    if recipe := getattr(obj, "_recipe", None):
        call = functools.partial(recipe[0], *recipe[1])
        yield ":made by", call.func.__name__
        signature = inspect.signature(call.func)
        for name, value in signature.bind(*call.args, **call.keywords).arguments.items():
            if not (isinstance(value, ATOMS) and value == signature.parameters[name].default):
                yield f".{name}", value


def _loaded_names(code: CodeType) -> tuple[set[str], list[str]]:
    """The globals and the attributes."""
    steps = [step for c in (code, *nested_code(code)) for step in dis.get_instructions(c)]
    return (
        {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")},
        sorted({step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}),
    )


def _named_by(function: FunctionType) -> Children:
    yield ":defaults", function.__defaults__
    yield ":keywords", function.__kwdefaults__
    code = function.__code__
    variables = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield f":cell {name}", cell
        if cell != CellType():
            variables[name] = cell.cell_contents
    global_names, attribute_names = _names.get(code) or _names.put(code, _loaded_names(code))
    for name in global_names:
        if name in function.__globals__ or name in vars(builtins):
            variables[name] = function.__globals__.get(name, vars(builtins).get(name))
    pending, modules = sorted(variables.items()), set()
    for name, value in pending:  # it grows on the way
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            found = ((f"{name}.{k}", vars(value)[k]) for k in attribute_names if k in vars(value))
            library = is_library(value.__name__)
            pending += [(k, v) for k, v in found if not (library and isinstance(v, ATOMS))]
        yield f":{name}", value

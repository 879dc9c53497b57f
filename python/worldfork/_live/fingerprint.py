"""A digest of a model's code and data, by which a saved run knows its model.

Files hold it, so it must not change with the version of Python, of a library or of worldfork.
"""

from __future__ import annotations

import array
import ast
import contextlib
import datetime
import functools
import hashlib
import inspect
import itertools
import marshal
import numbers
import os
import pathlib
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from worldfork._checks.guard import is_table
from worldfork._checks.reach import is_library
from worldfork._live.catalogue import ATOMS, children, is_users, paths, plain
from worldfork._live.turn import Feed
from worldfork._state import is_shared
from worldfork.dist._base import Native
from worldfork.errors import OptionError
from worldfork.native import NativeModel
from worldfork.rewrite import NotRewritable
from worldfork.rewrite.source import CodeTable, nested_code, source_of

_PRINTED = (datetime.date, datetime.time, datetime.timedelta, numbers.Number, pathlib.PurePath)
_NAMED = (type, FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum))
_BUFFERS = (array.array, bytearray, memoryview)
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_LONG = 256
_ROWS = frozenset({list, tuple})
_PACKED = frozenset({type(None), bool, int, float, str, np.bool_, np.int64, np.float64})
_sources: CodeTable[bytes] = CodeTable()


def fingerprint(model: Any, args: tuple[Any, ...]) -> str:
    """Comments, layout and the model's name do not count."""
    scope = _Scope(model)
    found = paths(model, args, scope.inside)
    digest = hashlib.sha256()
    for name, value in found:
        if isinstance(value, ATOMS):
            digest.update(f"{name}={plain(value)!r};".encode())
    modules = {name for name, value in found if isinstance(value, ModuleType)}
    for name, obj in found:
        if isinstance(obj, _NAMED) and not scope.owns(obj):
            contents = _library_name(name, obj, modules)
        else:
            contents = _contents(obj)
        if contents is not None:
            digest.update(name.encode() + b"=" + contents + b";")
    return digest.hexdigest()


class _Scope:
    """What counts as the model. An installed package does not, unless the model is part of it."""

    def __init__(self, model: Any) -> None:
        model = inspect.unwrap(model)
        while isinstance(model, functools.partial):
            model = inspect.unwrap(model.func)
        self._package = _package(getattr(model, "__module__", None))

    def _is_foreign(self, module: object) -> bool:
        file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
        installed = not _INSTALLED.isdisjoint(file.split(os.sep))
        return installed and _package(module) != self._package and not is_library(module)

    def owns(self, obj: Any) -> bool:
        """Whether the source of this function or class counts."""
        defined = isinstance(obj, FunctionType | type) and is_users(obj)
        return defined and not self._is_foreign(_home(obj))

    def inside(self, obj: Any) -> Iterable[tuple[str, Any]]:
        if _is_long_data(obj):
            return ()
        if isinstance(obj, FunctionType) and self._is_foreign(_home(obj)):
            if hasattr(obj, "__wrapped__"):
                return [(":wrapped", obj.__wrapped__)]
            return [(":cell", cell) for cell in obj.__closure__ or ()]  # what it was made from
        if isinstance(obj, FunctionType):
            return self._named(children(obj))
        if isinstance(obj, type):
            theirs = [vars(base) for base in obj.__mro__ if self._is_foreign(base.__module__)]
            return [
                (step, member)
                for step, member in children(obj)
                if not any(step[1:] in own and own[step[1:]] is member for own in theirs)
            ]
        if self._is_foreign(type(obj).__module__):
            if hasattr(obj, "__array__"):
                with contextlib.suppress(Exception):  # as for an array on another device
                    return [(":array", np.asarray(obj))]
            return [(step, part) for step, part in children(obj) if not step.startswith("._")]
        return children(obj)

    def _named(self, variables: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        """Without the constants of foreign modules, such as a version."""
        foreign = set()
        for step, value in variables:
            if isinstance(value, ModuleType) and self._is_foreign(value.__name__):
                foreign.add(step)
            if step.rpartition(".")[0] not in foreign:
                yield step, value


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _home(obj: Any) -> object:
    """The module of its code. A wrapper takes the `__module__` of what it wraps."""
    return obj.__globals__.get("__name__") if isinstance(obj, FunctionType) else obj.__module__


def _is_long_data(obj: Any) -> bool:
    """Whether it is a long list of plain values, or of rows of them, which is read in one go."""
    if type(obj) not in _ROWS or len(obj) < _LONG:
        return False
    kinds = set(map(type, obj))
    if kinds <= _ROWS:
        kinds = set(map(type, itertools.chain.from_iterable(obj)))
    return kinds <= _PACKED


def _without_numpy(data: Any) -> list[Any]:
    """Long data, with Python's numbers in place of NumPy's."""
    rows = type(data[0]) in _ROWS
    kinds = set(map(type, itertools.chain.from_iterable(data) if rows else data))
    if not any(issubclass(kind, np.generic) for kind in kinds):
        return list(data)
    return [type(row)(map(plain, row)) for row in data] if rows else list(map(plain, data))


def option_digest(value: Any) -> str:
    """Of an option that is code: a selector, a kernel, a policy or a function."""
    return fingerprint(value, ())


def check_option(name: str, value: Any, digest: str) -> None:
    if option_digest(value) != digest:
        raise OptionError(f"{name} is not the one that the run began with: pass the same again")


def _library_name(path: str, obj: Any, modules: set[str]) -> bytes | None:
    """Which function or class of a library was chosen, unless the code itself spells that out."""
    name: str = obj.__name__
    spelt = path.rpartition(".")[0] in modules or path.endswith(f":{name}")
    return None if spelt else name.encode()


def _contents(obj: Any) -> bytes | None:
    if isinstance(obj, FunctionType):
        return _sources.get(obj.__code__) or _sources.put(obj.__code__, _source(obj).encode())
    if isinstance(obj, ATOMS) or is_shared(obj):
        return None
    if _is_long_data(obj):
        return marshal.dumps(_without_numpy(obj), 2)  # the last version that ignores identity
    if is_table(obj):
        columns = [str(column) for column in getattr(obj, "columns", ())]
        rows = np.asarray(getattr(obj, "index", ()))
        counts = rows.dtype.kind in "if" and np.array_equal(rows, np.arange(len(rows)))
        index = b"" if counts else _data(rows)
        return repr(columns).encode() + _data(obj.to_numpy()) + index
    if isinstance(obj, np.ndarray):
        return _data(obj)
    library = str(type(obj).__module__).partition(".")[0]
    if isinstance(obj, _BUFFERS) or (library in ("numpy", "pandas") and hasattr(obj, "__array__")):
        return _data(np.asarray(obj))
    if library == "scipy" and hasattr(obj, "tocoo"):
        entries = obj.tocoo()
        return repr(obj.shape).encode() + _data(np.array([entries.row, entries.col, entries.data]))
    if isinstance(obj, NativeModel):
        return f"{obj.__module__}.{obj.__name__}".encode()
    if isinstance(obj, Feed):
        return b"feed"
    if isinstance(obj, Native):
        return _law(obj)
    if isinstance(obj, (range, slice, *_PRINTED)):
        return str(obj).encode()
    return repr(sorted(map(repr, obj))).encode() if isinstance(obj, set | frozenset) else None


def _data(values: Any) -> bytes:
    data: bytes = repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
    return f"{values.dtype.str}{values.shape}".encode() + data


def _law(d: Any) -> bytes:
    law = getattr(d, "_law", d)
    parameters = (_data(np.asarray(p, float)) for p in law.parameters)
    return b",".join([law.name.encode(), *parameters, *map(_law, law.parts)])


def _source(function: FunctionType) -> str:
    try:
        tree = source_of(function).tree()
    except NotRewritable:  # its bytecode means the same only to this version of Python
        parts = [
            (c.co_code, c.co_names, [k for k in c.co_consts if isinstance(k, ATOMS)])
            for c in (function.__code__, *nested_code(function.__code__))
        ]
        return repr((sys.version_info[:2], parts))
    body = tree.body[1:] if ast.get_docstring(tree) is not None else tree.body
    return _dump([tree.args, *body])


def _dump(node: Any) -> str:
    """As `ast.dump`, without the empty fields, which differ between versions of Python."""
    if isinstance(node, ast.JoinedStr):  # some versions leave empty pieces in an f-string
        node = ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""])
    if isinstance(node, list):
        return f"[{','.join(map(_dump, node))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (f"{k}={_dump(v)}" for k, v in ast.iter_fields(node) if v is not None and v != [])
    return f"{type(node).__name__}({','.join(fields)})"

"""A digest of a model's code and data, by which a saved run knows its model.

Files hold it, so it must not change with the version of Python, of a library or of worldfork.
"""

from __future__ import annotations

import ast
import datetime
import hashlib
import numbers
import pathlib
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from worldfork._guard import is_table
from worldfork._live.catalogue import ATOMS, Catalogue, is_users, plain
from worldfork._state import is_shared
from worldfork.dist._base import Native
from worldfork.rewrite import NotRewritable
from worldfork.rewrite.source import CodeTable, nested_code, source_of

_PRINTED = (datetime.date, datetime.time, datetime.timedelta, numbers.Number, pathlib.PurePath)
_NAMED = (type, FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum))
_sources: CodeTable[bytes] = CodeTable()


def fingerprint(catalogue: Catalogue) -> str:
    """Comments, layout and the model's name do not count."""
    digest = hashlib.sha256()
    for name, value in catalogue.paths:
        if isinstance(value, ATOMS):
            digest.update(f"{name}={plain(value)!r};".encode())
    modules = {name for name, value in catalogue.paths if isinstance(value, ModuleType)}
    for name, obj in catalogue.paths:
        if isinstance(obj, _NAMED) and not (isinstance(obj, FunctionType | type) and is_users(obj)):
            contents = _library_name(name, obj, modules)
        else:
            contents = _contents(obj)
        if contents is not None:
            digest.update(name.encode() + b"=" + contents + b";")
    return digest.hexdigest()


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
    if is_table(obj):
        columns = [str(column) for column in getattr(obj, "columns", ())]
        return repr(columns).encode() + _data(obj.to_numpy())
    if isinstance(obj, np.ndarray):
        return _data(obj)
    if isinstance(obj, Native):
        return _law(obj)
    if isinstance(obj, (range, slice, *_PRINTED)):
        return str(obj).encode()
    return repr(sorted(map(repr, obj))).encode() if isinstance(obj, set | frozenset) else None


def _data(array: Any) -> bytes:
    data: bytes = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f"{array.dtype.str}{array.shape}".encode() + data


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

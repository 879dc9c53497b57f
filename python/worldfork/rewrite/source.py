"""Finds the syntax tree of a code object.

The text comes from `linecache`, which holds files and notebook cells. It is trusted only if it
compiles to the very code that is running.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import linecache
import threading
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


_parsing = threading.RLock()


def parse(text: str) -> ast.Module:
    """`ast.parse`, which in Python 3.11 keeps one count of its depth for all threads."""
    with _parsing:
        return ast.parse(text)


class NotRewritable(Exception):
    """A function must run as it is. The message is a clause that says why."""


class CodeTable(Generic[T]):
    """A value for each code object, for as long as it lives. Equal code objects are kept apart."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[T, weakref.ref[CodeType]]] = {}

    def get(self, code: CodeType) -> T | None:
        entry = self._entries.get(id(code))
        return None if entry is None else entry[0]

    def put(self, code: CodeType, value: T) -> T:
        entries, key = self._entries, id(code)
        entries[key] = value, weakref.ref(code, lambda _: entries.pop(key, None))
        return value


class Source(NamedTuple):
    """The definition of a function."""

    node: ast.FunctionDef | ast.Lambda
    owner: str | None
    """The innermost class around it, which its private names are mangled with."""

    def tree(self) -> ast.FunctionDef:
        """A copy to change, without what the enclosing scope evaluates. A lambda becomes a def."""
        node = copy.deepcopy(self.node)
        arguments = node.args
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        for argument in parameters(arguments):
            argument.annotation = None
        if isinstance(node, ast.Lambda):
            result = ast.copy_location(ast.Return(node.body), node.body)
            return ast.copy_location(define("<lambda>", arguments, [result]), node)
        return ast.copy_location(define(node.name, arguments, node.body), node)


_sources: CodeTable[Source] = CodeTable()


def define(
    name: str, arguments: ast.arguments | list[str], body: list[ast.stmt]
) -> ast.FunctionDef:
    """A `def` with no position. Its names need not be identifiers."""
    if isinstance(arguments, list):
        arguments = ast.arguments([], [ast.arg(a) for a in arguments], None, [], [], None, [])
    node = parse("def f(): pass").body[0]  # its fields differ between versions of Python
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, arguments, body
    del node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
    return node


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    """Every parameter, the positional ones first."""
    named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    return named + [a for a in (arguments.vararg, arguments.kwarg) if a is not None]


def source_of(function: FunctionType) -> Source:
    """The definition of `function` itself: of a decorated function, that of the wrapper."""
    code = function.__code__
    if known := _sources.get(code):
        return known
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not text:
        raise NotRewritable("its source is not available")
    module = _parse(text)
    for statement in module.body if module else ():
        if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
            source = _locate(code, statement, None)
            if source and _compiles_to(code, statement, text):
                return _sources.put(code, source)
    raise NotRewritable("its source does not match its code, as after an edit to the file")


def remember(code: CodeType, source: Source) -> None:
    """Note the definition that `code` was compiled from."""
    _sources.put(code, source)


def remember_nested(code: CodeType, tree: ast.FunctionDef, owner: str | None) -> None:
    """Note the definitions of the functions inside `code`, which was compiled from `tree`."""
    for inner in nested_code(code):
        if source := _locate(inner, tree, owner):
            _sources.put(inner, source)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code objects inside `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def compile_like(code: CodeType, statements: list[ast.stmt]) -> CodeType:
    """Compile a module with the file name and the future statements of `code`."""
    flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):  # they were given when it was first compiled
        module: CodeType = compile(
            ast.Module(statements, []), code.co_filename, "exec", flags, dont_inherit=True
        )
    return module


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse(text)
    except (SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=16)
def _imports(text: str) -> list[ast.stmt]:
    """The imports at the top level of a module. They change how a method call is compiled."""
    found: list[ast.stmt] = []
    pending: list[ast.AST] = [_parse(text) or ast.Pass()]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            found += [node] if getattr(node, "module", None) != "__future__" else []
        elif not isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            pending += ast.iter_child_nodes(node)
    return found


def _compiles_to(code: CodeType, statement: ast.stmt, text: str) -> bool:
    """A file is compiled as a whole, and a notebook cell one statement at a time."""
    try:
        units = ([*_imports(text), statement], [statement])
        return any(code in nested_code(compile_like(code, unit)) for unit in units)
    except SyntaxError:
        return False


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _definitions(root: ast.AST, owner: str | None) -> Iterator[Source]:
    """Every function under `root`, the outer ones first."""
    pending = [(root, owner)]
    for node, around in pending:
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            yield Source(node, around)
        for child in ast.iter_child_nodes(node):
            inside = node.name if isinstance(node, ast.ClassDef) and child in node.body else around
            pending.append((child, inside))


def _locate(code: CodeType, root: ast.AST, owner: str | None) -> Source | None:
    found = [
        source
        for source in _definitions(root, owner)
        if getattr(source.node, "name", "<lambda>") == code.co_name
        and _first_line(source.node) == code.co_firstlineno
    ]
    if len(found) <= 1:
        return found[0] if found else None
    # Of several lambdas on one line, it is the innermost whose body holds every instruction.
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    for source in reversed(found if spans else ()):
        body = source.node.body
        if isinstance(body, ast.expr):
            start = body.lineno, body.col_offset
            end = body.end_lineno or 0, body.end_col_offset or 0
            if all(start <= first and last <= end for first, last in spans):
                return source
    return None

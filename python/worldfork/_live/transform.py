"""Rewrites a function so that it can stop wherever it may wait for data, and go on from there.

It is the rewriting of resumable frames, with other points: the head of each `for`, and each call
that may lead to a wait.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType

import numpy as np

from worldfork import _core
from worldfork._checks.reach import is_library
from worldfork._frames.transform import move_into_body, simplify
from worldfork._live.positions import Placing, Stop, mark, position_around, position_of, positions
from worldfork._live.turn import stream
from worldfork._scan import scan
from worldfork.rewrite import NotRewritable
from worldfork.rewrite.names import global_value, local_names, own_nodes
from worldfork.rewrite.source import parameters
from worldfork.rewrite.syntax import SUPPORT, assign, load, support

HELPERS = ".live"
"""The variable that holds the helpers. Under the usual name, no other transform could follow."""
PULL = "pull"
"""Stands as the callee at the head of a loop."""
REPLACED = (stream, scan, _core.scope, enumerate, zip, iter, next, itertools.count)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def transform(tree: ast.FunctionDef, function: FunctionType) -> tuple[ast.stmt, list[Stop]]:
    """Returns the body, and what each point stands for."""
    if function.__code__.co_flags & _SUSPENDS:
        raise NotRewritable("it is a generator")
    for node in own_nodes(tree.body):
        if isinstance(node, ast.Try) and (node.finalbody or any(map(_catches_all, node.handlers))):
            raise NotRewritable("it has a `finally`, or catches every exception")
    is_comprehension = tree.name.startswith("<") and tree.name != "<lambda>"
    for node, position in () if is_comprehension else positions(tree):  # it has its owner's
        mark(node, position)
    value_of = functools.partial(global_value, function=function, shadowed=local_names(tree))
    simplify(tree, function, [value_of(n.func) for n in ast.walk(tree) if isinstance(n, ast.Call)])
    loops = _Loops(tree)
    loops.generic_visit(tree)
    expressions = Placing(value_of, _may_wait)
    move_into_body(tree, expressions)
    for name in _names(tree):
        name.id = HELPERS if name.id == SUPPORT else name.id
    always = loops.iterators | {".result": "result"}
    return tree.body[0], [Stop(stop.position, stop.held | always) for stop in expressions.stops]


def _catches_all(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or "BaseException" in ast.dump(handler.type)


def _may_wait(callee: object) -> bool:
    if any(callee is replaced for replaced in REPLACED):
        return True
    if isinstance(callee, FunctionType):
        return not is_library(callee.__globals__.get("__name__"))
    native = type | BuiltinFunctionType | np.ufunc | type(np.sum) | type(_core.rng)
    return not isinstance(callee, native)


def _names(*nodes: ast.AST) -> Iterator[ast.Name]:
    return (n for node in nodes for n in ast.walk(node) if isinstance(n, ast.Name))


def _breaks(node: ast.AST) -> bool:
    if isinstance(node, ast.For | ast.While):
        return any(map(_breaks, node.orelse))
    return isinstance(node, ast.Break) or any(map(_breaks, ast.iter_child_nodes(node)))


def _forgettable(tree: ast.FunctionDef, loop: ast.For | ast.While) -> tuple[set[str], set[str]]:
    """If `loop` never ends: the variables that are dead at its head, and the lists that are only
    appended to."""
    nodes = list(ast.walk(tree))
    if any(map(_breaks, loop.body)) or any(isinstance(n, ast.Try) for n in nodes):
        return set(), set()
    end = loop.end_lineno or 0
    nodes = [n for n in nodes if n is not tree and getattr(n, "lineno", 0) <= end]
    captured = {name.id for name in _names(*(n for n in nodes if isinstance(n, _SCOPES)))}

    def plain(*targets: ast.expr) -> set[str]:
        return {name.id for name in _names(*targets) if isinstance(name.ctx, ast.Store)}

    live, assigned = set(captured), set()
    if isinstance(loop, ast.For):
        assigned = plain(loop.target)
        live |= {name.id for name in _names(loop.target)} - assigned
    for statement in loop.body:
        is_assignment = isinstance(statement, ast.Assign)
        used = (n for n in _names(statement) if not (is_assignment and type(n.ctx) is ast.Store))
        live |= {name.id for name in used} - assigned
        if isinstance(statement, ast.Assign):
            assigned |= plain(*statement.targets)

    harmless: list[ast.Name] = []
    for node in nodes:
        match node:
            case ast.Assign([ast.Name() as name], ast.List()):
                harmless.append(name)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as name, "append"))):
                harmless.append(name)
    others = {n.id for n in nodes if isinstance(n, ast.Name) and n not in harmless}
    others |= captured | {parameter.arg for parameter in parameters(tree.args)}
    variables = local_names(tree)
    return variables - live, (variables & live) - others


class _Loops(ast.NodeTransformer):
    """Makes the head of each `for`, and of each `while True`, a call."""

    def __init__(self, tree: ast.FunctionDef) -> None:
        loops = (n for n in own_nodes(tree.body) if isinstance(n, ast.For | ast.While))
        self._forgettable = {loop: _forgettable(tree, loop) for loop in loops}
        self.iterators: dict[str, str] = {}
        """The position of the loop that each serves."""

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        return node if isinstance(node, _SCOPES) else super().visit(node)

    def _head(self, loop: ast.For | ast.While, items: ast.expr, position: str) -> ast.Call:
        dead, lists = (ast.Constant(" ".join(sorted(names))) for names in self._forgettable[loop])
        head = ast.Call(ast.Constant(PULL), [items, dead, lists], [])
        for node in ast.walk(head):
            ast.copy_location(node, loop.iter if isinstance(loop, ast.For) else loop.test)
        mark(head, position)
        return head

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.test, ast.Constant) and node.test.value:
            node.test = self._head(node, ast.Constant(None), position_of(node))
        return node

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        self.generic_visit(node)
        items = f".loop{len(self.iterators) + 1}"
        self.iterators[items] = position = position_around(node.target)
        take = ast.Assign([node.target], support("next_of", load(items)))
        start = assign(items, support("iterate", node.iter))
        loop = ast.While(self._head(node, load(items), position), [take, *node.body], node.orelse)
        end = assign(items, ast.Constant(None))
        for made in (take, start, end):
            ast.fix_missing_locations(ast.copy_location(made, node.iter))
        return [start, ast.copy_location(loop, node), end]

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and isinstance(node.slice, ast.Name | ast.BinOp):
            lookup = support("lookup", node.value, node.slice)
            mark(lookup, position_of(node))
            return ast.fix_missing_locations(ast.copy_location(lookup, node))
        return node

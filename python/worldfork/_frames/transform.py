"""Rewrites a function so that a copy of it can start where the original stands.

The rewritten function binds its arguments and returns its *body*: a function of the point to start
from, in whose closure every variable is a cell. A frame is thus a body and a point, and to copy the
one is to copy a closure.
"""

from __future__ import annotations

import ast
import functools
import inspect
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import NamedTuple

import numpy as np

from worldfork import _core
from worldfork._changed import Changed
from worldfork._checks.reach import is_library
from worldfork._frames import support
from worldfork._frames.expressions import Expressions, Point
from worldfork._frames.histories import mark_histories
from worldfork._frames.statements import Statements
from worldfork._frames.syntax import TARGET
from worldfork._independent import independent
from worldfork._process import Process
from worldfork._scan import scan
from worldfork.nonparametric import ChineseRestaurant, Memo
from worldfork.rewrite import NotRewritable, Rewriter
from worldfork.rewrite.build import SAME_NAME
from worldfork.rewrite.names import global_value, local_names, own_nodes
from worldfork.rewrite.source import define, parameters
from worldfork.rewrite.syntax import SUPPORT, load, store

SITES = (_core.sample, _core.deterministic, _core.observe, _core.factor, _core.require)
BARRIERS = (_core.observe, _core.factor)
INDIRECTLY = (
    "by something other than a plain call, such as a generator, map, a constructor, an operator "
    "or a finally block"
)
# The library functions that reach sites.
_FRAMED = (
    independent,
    scan,
    Changed.__call__,
    Memo.__call__,
    ChineseRestaurant.seat,
    Process.__call__,
)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Routine(NamedTuple):
    """A resumable function, as the native frames read it."""

    code: CodeType
    closure: tuple[object, ...]
    points: list[Point]
    temporaries: list[int]
    """For each cell of the body, which temporary it is, or -1."""
    histories: list[int]
    """The cells of the body that hold a list which is appended to."""
    names_site: bool
    names_barrier: bool


def routine(function: FunctionType) -> Routine:
    """The resumable form of `function`. Raises `NotRewritable`."""
    if function.__code__.co_flags & _SUSPENDS:
        raise NotRewritable("it is a generator")
    if not _may_reach_site(function):
        raise NotRewritable("it belongs to a library")
    code, closure, (points, temporaries, histories, named) = _rewriter.template(function)
    cells = next(c for c in code.co_consts if is_body(c)).co_freevars
    if function is scan:  # its `finally` does nothing in a run that has stopped
        points = [point._replace(has_cleanup=False) for point in points]
    return Routine(
        code,
        closure,
        points,
        [temporaries.index(name) if name in temporaries else -1 for name in cells],
        [i for i, name in enumerate(cells) if name in histories],
        bool(named),
        any(site in BARRIERS for site in named),
    )


def is_body(code: object) -> bool:
    """Whether `code` is that of a resumable function's body."""
    return isinstance(code, CodeType) and code.co_varnames[:1] == (TARGET,)


def _may_reach_site(callee: object) -> bool:
    """A wrong no costs a replay, and never a site."""
    if isinstance(callee, FunctionType):
        return callee in _FRAMED or not is_library(callee.__globals__.get("__name__"))
    if isinstance(callee, type | BuiltinFunctionType | np.ufunc):
        return False
    return _is_site(callee) or type(callee) not in (type(np.sum), type(_core.rng))


def _is_site(callee: object) -> bool:
    return any(callee is site for site in SITES)


def _transform(tree: ast.FunctionDef, function: FunctionType) -> object:
    variables = local_names(tree)
    value_of = functools.partial(global_value, function=function, shadowed=variables)
    callees = [value_of(n.func) for n in ast.walk(tree) if isinstance(n, ast.Call)]
    simplify(tree, function, callees)
    histories = mark_histories(tree, variables, value_of)
    expressions = Expressions(value_of, _may_reach_site)
    move_into_body(tree, expressions)
    return expressions.points, expressions.temporaries, histories, [*filter(_is_site, callees)]


def move_into_body(tree: ast.FunctionDef, expressions: Expressions) -> None:
    """Make the function return its body."""
    variables = local_names(tree)
    statements = Statements(expressions).block(tree.body)
    if not expressions.points:
        raise NotRewritable(f"it reaches sites {INDIRECTLY}")

    cells = sorted(variables) + expressions.temporaries
    declaration: list[ast.stmt] = [ast.Nonlocal(cells)] if cells else []
    body = define(SAME_NAME, [TARGET], declaration + expressions.comprehensions + statements)
    tree.body = [body, ast.Return(load(SAME_NAME))]
    if cells:  # never run: it makes them variables of this function
        tree.body.append(ast.Assign([store(name) for name in cells], ast.Constant(None)))


def simplify(tree: ast.FunctionDef, function: FunctionType, callees: list[object]) -> None:
    """Remove what means something else once the statements are in the body."""
    if any(callee is reader for callee in callees for reader in (locals, eval, exec, id)):
        raise NotRewritable("it uses locals, eval, exec or id")
    for node in own_nodes(tree.body):
        match node:
            case ast.ClassDef():
                raise NotRewritable("it defines a class")
            case ast.Call(ast.Name("vars" | "dir"), []):
                raise NotRewritable("it reads its own variables by name")
            case ast.Call(ast.Name("super"), []) if "__class__" in function.__code__.co_freevars:
                node.args = [load("__class__"), load(parameters(tree.args)[0].arg)]
    _Unannotated().generic_visit(tree)


class _Unannotated(ast.NodeTransformer):
    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node


_rewriter = Rewriter(_transform, {SUPPORT: support})

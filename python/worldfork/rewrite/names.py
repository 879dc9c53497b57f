"""Which names a function binds, and what its other names stand for."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

from worldfork.rewrite.source import parameters

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
UNKNOWN = object()


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that are evaluated in the scope of `roots`, and not in one nested in it."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending += filter(None, node.args.defaults + node.args.kw_defaults)
            pending += getattr(node, "decorator_list", ())
        elif isinstance(node, ast.ClassDef):
            pending += node.bases + node.keywords + node.decorator_list
        elif isinstance(node, Comprehension):
            pending.append(node.generators[0].iter)
        else:
            pending += ast.iter_child_nodes(node)


def bound_names(statements: Iterable[ast.AST]) -> set[str]:
    """The names that `statements` assign, delete, import or define in their own scope."""
    names: set[str | None] = set()
    for node in own_nodes(statements):
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()):
                names.add(node.id)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
            case ast.MatchMapping():
                names.add(node.rest)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                names.update(_walrus_targets(node))
    return set(filter(None, names))


def _walrus_targets(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.NamedExpr):
        yield node.target.id
    if not isinstance(node, ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _walrus_targets(child)


def local_names(tree: ast.FunctionDef) -> set[str]:
    """The parameters and the local variables of a function."""
    names = bound_names(tree.body) | {parameter.arg for parameter in parameters(tree.args)}
    for node in own_nodes(tree.body):
        if isinstance(node, ast.Global | ast.Nonlocal):
            names.difference_update(node.names)
    return names


def global_value(node: ast.expr, function: FunctionType, shadowed: set[str]) -> object:
    """What a global name, or an attribute of a module, stands for at present; else `UNKNOWN`."""
    if isinstance(node, ast.Attribute):
        owner = global_value(node.value, function, shadowed)
        return getattr(owner, node.attr, UNKNOWN) if isinstance(owner, ModuleType) else UNKNOWN
    if not isinstance(node, ast.Name) or node.id in shadowed:
        return UNKNOWN
    if node.id in function.__code__.co_freevars:
        return UNKNOWN
    return function.__globals__.get(node.id, getattr(builtins, node.id, UNKNOWN))

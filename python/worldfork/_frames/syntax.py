"""Short ways to write the trees that resumable functions are made of."""

from __future__ import annotations

import ast

SUPPORT = ".wf"
"""The variable that holds the module `support`."""
TARGET = ".target"
"""The variable that holds the point to go back to, or 0 once the function runs as usual."""


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([store(name)], value)


def support(name: str, *arguments: ast.expr) -> ast.Call:
    """A call of a function in `support`."""
    return ast.Call(ast.Attribute(load(SUPPORT), name, ast.Load()), list(arguments), [])


def is_support(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == SUPPORT


def compare(name: str, operator: ast.cmpop, number: int) -> ast.expr:
    return ast.Compare(load(name), [operator], [ast.Constant(number)])


def beyond(point: int) -> ast.expr:
    """Whether the function is on its way back to a later point."""
    return compare(TARGET, ast.Gt(), point)


def within(point: int) -> ast.expr:
    """The opposite of `beyond`."""
    return compare(TARGET, ast.LtE(), point)


def unless_resuming(*statements: ast.stmt) -> ast.stmt:
    return ast.If(ast.UnaryOp(ast.Not(), load(TARGET)), list(statements), [])

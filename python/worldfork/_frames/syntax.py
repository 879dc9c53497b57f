"""Short ways to write the trees that resumable functions are made of."""

from __future__ import annotations

import ast

from worldfork.rewrite.syntax import SUPPORT, load

TARGET = ".target"
"""The variable that holds the point to go back to, or 0 once the function runs as usual."""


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

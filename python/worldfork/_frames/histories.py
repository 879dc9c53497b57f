"""Finds the lists that a function appends to, so that forks can share their older items.

Such a list may lack its older items, which are then kept beside it. Appending needs none of them.
Every other use of the variable is changed to ask for what it needs.
"""

from __future__ import annotations

import ast
from collections.abc import Callable

from worldfork.rewrite.names import own_nodes
from worldfork.rewrite.syntax import assign, load, support

_ITEM = ".item"


def mark_histories(
    tree: ast.FunctionDef, variables: set[str], value_of: Callable[[ast.expr], object]
) -> set[str]:
    """Change the uses of each history among the local `variables`, and return their names."""
    own = set(own_nodes(tree.body))
    names = {name for node in own if (name := _appended_to(node))} & variables
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in own:
            names.discard(node.id)  # a nested function might read it
        elif isinstance(node, ast.AugAssign | ast.NamedExpr) and isinstance(node.target, ast.Name):
            names.discard(node.target.id)
        elif isinstance(node, ast.Nonlocal):
            names.difference_update(node.names)
        elif isinstance(node, ast.pattern):
            names.difference_update(n.id for n in ast.walk(node) if isinstance(n, ast.Name))
    _Uses(names, value_of).generic_visit(tree)
    return names


def _appended_to(node: ast.AST) -> str | None:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item], [])):
            return None if isinstance(item, ast.Starred) else name
    return None


class _Uses(ast.NodeTransformer):
    def __init__(self, names: set[str], value_of: Callable[[ast.expr], object]) -> None:
        self._names, self._value_of = names, value_of

    def _is_history(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self._names

    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        name = _appended_to(node)
        if name is None or name not in self._names or not isinstance(node.value, ast.Call):
            return self.generic_visit(node)
        # The item comes first, so that nothing else holds the list if the run stops there.
        item = assign(_ITEM, self.visit(node.value.args[0]))
        node.value.args = [load(_ITEM)]
        return [ast.copy_location(item, node), node]

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not self._is_history(node.value) or not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        return ast.copy_location(support("item", node.value, self.visit(node.slice)), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (
            len(node.args) == 1
            and self._is_history(node.args[0])
            and self._value_of(node.func) is len
        ):
            return ast.copy_location(support("length", node.args[0]), node)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if self._is_history(node) and isinstance(node.ctx, ast.Load):
            return ast.copy_location(support("whole", node), node)
        return node

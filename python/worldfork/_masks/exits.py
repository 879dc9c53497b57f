"""Turns `return`, `break` and `continue` into flags, which a mask can merge like any variable."""

from __future__ import annotations

import ast
from typing import NamedTuple

from worldfork.rewrite.names import own_nodes
from worldfork.rewrite.syntax import assign, load

RESULT = ".result"
_DONE = ".done"
_EXITS = (ast.Return, ast.Break, ast.Continue)


class _Loop(NamedTuple):
    stop: str
    """Set when no further turn is to begin."""
    skip: str
    """Set when the rest of this turn is to be skipped."""


def _set(names: list[str], value: bool) -> list[ast.stmt]:
    return [assign(name, ast.Constant(value)) for name in names]


def _unless(flag: str, body: list[ast.stmt]) -> ast.If:
    guard = ast.If(ast.UnaryOp(ast.Not(), load(flag)), body, [])
    return ast.copy_location(guard, next(node for node in body if hasattr(node, "lineno")))


def _exits(statements: list[ast.stmt]) -> set[type]:
    """The kinds of statement by which control may leave `statements`."""
    found: set[type] = set()
    for node in statements:
        if isinstance(node, _EXITS):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= _exits(node.body) & {ast.Return} | _exits(node.orelse)
        else:
            found = found.union(*map(_exits, _blocks(node)))
    return found


def can_leave(statements: list[ast.stmt]) -> bool:
    """Whether a `return`, a `break` or a `continue` leads out of `statements`."""
    return bool(_exits(statements))


def _blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(node, ast.Match):
        return [case.body for case in node.cases]
    if isinstance(node, ast.If | ast.With | ast.Try):
        return [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
    return []


def _always_leaves(statements: list[ast.stmt]) -> bool:
    match statements[-1] if statements else None:
        case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
            return True
        case ast.If(body=body, orelse=orelse):
            return _always_leaves(body) and _always_leaves(orelse)
        case ast.With(body=body) | ast.Try(body=body):
            return _always_leaves(body)
        case ast.While(test=ast.Constant(value=value), body=body):
            return bool(value) and ast.Break not in _exits(body)
    return False


class Exits:
    """Rewrites the body of one function."""

    def __init__(self, tree: ast.FunctionDef) -> None:
        self.stops: dict[ast.AST, str] = {}
        """The flag that ends each loop with a `break` or a `return`."""
        self._loops: list[_Loop] = []
        self._count = 0
        body = tree.body
        returns = [node for node in own_nodes(body) if isinstance(node, ast.Return)]
        if returns in ([], body[-1:]):
            tree.body = [*self._block([node for node in body if node not in returns]), *returns]
            return
        if not _always_leaves(body):
            body.append(ast.copy_location(ast.Return(None), body[-1]))
        end = ast.copy_location(ast.Return(load(RESULT)), returns[0])
        tree.body = [*_set([_DONE], False), *self._block(body), end]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for i, node in enumerate(statements):
            rest = statements[i + 1 :]
            if not rest or not _exits([node]):
                block += self._statement(node)
                continue
            # What follows becomes the other arm if it can, so that their sites can merge.
            if isinstance(node, ast.If) and (arm := self._continuing_arm(node)) is not None:
                arm += rest
                return block + self._statement(node)
            flag = self._loops[-1].skip if self._loops else _DONE
            return [*block, *self._statement(node), _unless(flag, self._block(rest))]
        return block

    @staticmethod
    def _continuing_arm(node: ast.If) -> list[ast.stmt] | None:
        if _always_leaves(node.body):
            return node.orelse
        return node.body if _always_leaves(node.orelse) else None

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.For | ast.While):
            return self._loop(node)
        if isinstance(node, ast.Return):
            flags = [_DONE, *(flag for loop in self._loops for flag in loop)]
            lowered = [assign(RESULT, node.value or ast.Constant(None)), *_set(flags, True)]
        elif isinstance(node, ast.Break):
            lowered = _set([*self._loops[-1]], True)
        elif isinstance(node, ast.Continue):
            lowered = _set([self._loops[-1].skip], True)
        else:
            for block in _blocks(node):
                block[:] = self._block(block)
            return [node]
        return [ast.copy_location(statement, node) for statement in lowered]

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        self._count += 1
        loop, exits = _Loop(f".stop{self._count}", f".skip{self._count}"), _exits(node.body)
        self._loops.append(loop)
        node.body = _set([loop.skip] * bool(exits), False) + self._block(node.body)
        self._loops.pop()
        orelse, node.orelse = node.orelse, []
        if not exits - {ast.Continue}:
            return [node, *self._block(orelse)]
        self.stops[node] = loop.stop
        if isinstance(node, ast.While):
            going = ast.UnaryOp(ast.Not(), load(loop.stop))
            node.test = ast.copy_location(ast.BoolOp(ast.And(), [going, node.test]), node.test)
        after = [_unless(loop.stop, self._block(orelse))] if orelse else []
        return [*_set([loop.stop], False), node, *after]

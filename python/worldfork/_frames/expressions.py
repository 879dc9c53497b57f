"""Makes expressions resumable.

Each call that may lead to a site is a *point*, numbered from 1 in the order of evaluation. An
operand that is evaluated before a point and used after it is kept in a temporary. On the way back
to a point, kept operands are read and not evaluated, so nothing runs twice. An expression of a kind
that is not handled is left as it is: it has no points, and a fork inside it replays.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from worldfork._frames.syntax import TARGET, beyond, compare, is_support, within
from worldfork.rewrite.names import Comprehension, bound_names
from worldfork.rewrite.source import define, parse
from worldfork.rewrite.syntax import assign, load, store, support

# They use up a generator expression at once, so a list does as well.
_CONSUMERS = (sum, list, tuple, set, frozenset, dict, sorted, min, max, math.fsum, math.prod)


class Point(NamedTuple):
    temporaries: int
    """How many are in use there."""
    has_cleanup: bool
    """Whether it is inside a `try` or a `with`."""


class Expressions:
    """Rewrites the expressions of one function."""

    def __init__(
        self, value_of: Callable[[ast.expr], object], may_reach_site: Callable[[object], bool]
    ) -> None:
        self.value_of, self._may_reach_site = value_of, may_reach_site
        self.points: list[Point] = []
        self.comprehensions: list[ast.stmt] = []
        """The functions that comprehensions have become."""
        self.temporaries: list[str] = []
        self.has_cleanup = False
        self._in_use = 0

    @property
    def last(self) -> int:
        """The number of the last point so far."""
        return len(self.points)

    def temporary(self, holds: ast.AST) -> str:
        """A variable for the value of `holds`, until the end of the enclosing `region`."""
        if self._in_use == len(self.temporaries):
            self.temporaries.append(f".{self._in_use}t")
        self._in_use += 1
        return self.temporaries[self._in_use - 1]

    @contextmanager
    def region(self, *, has_cleanup: bool = False) -> Iterator[None]:
        before = self._in_use, self.has_cleanup
        self.has_cleanup |= has_cleanup
        yield
        self._in_use, self.has_cleanup = before

    def has_points(self, *nodes: ast.AST) -> bool:
        calls = (n for node in nodes for n in ast.walk(node) if isinstance(n, ast.Call))
        return any(map(self._is_point, calls))

    def _is_point(self, call: ast.Call) -> bool:
        return not is_support(call.func) and self._may_reach_site(self.value_of(call.func))

    def rewrite(self, node: ast.expr) -> ast.expr:
        if not self.has_points(node):
            return node
        match node:
            case ast.Call():
                return self._call(node)
            case ast.BinOp():
                node.left, node.right = self.operands([node.left, node.right])
            case ast.Compare() if not self.has_points(*node.comparators[1:]):
                node.left, node.comparators[0] = self.operands([node.left, node.comparators[0]])
            case ast.Subscript():
                node.value, node.slice = self.operands([node.value, node.slice])
            case ast.Slice():
                parts = [part or ast.Constant(None) for part in (node.lower, node.upper, node.step)]
                node.lower, node.upper, node.step = self.operands(parts)
            case ast.UnaryOp():
                node.operand = self.rewrite(node.operand)
            case ast.Attribute() | ast.Starred() | ast.NamedExpr() | ast.FormattedValue():
                node.value = self.rewrite(node.value)
            case ast.Tuple() | ast.List() | ast.Set():
                node.elts = self.operands(node.elts)
            case ast.JoinedStr(values=[piece]):
                node.values = [self.rewrite(piece)]
            case ast.JoinedStr():
                pieces = self.operands([ast.JoinedStr([piece]) for piece in node.values])
                node.values = [ast.FormattedValue(piece, -1, None) for piece in pieces]
            case ast.Dict():
                self._dict(node)
            case ast.BoolOp():
                self._short_circuit(node)
            case ast.IfExp():
                test, tested = self.rewrite(node.test), self.last
                node.body = self.rewrite(node.body)
                node.test = self.decision(test, tested)
                node.orelse = self.rewrite(node.orelse)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() if not bound_names([node]):
                return self._comprehension(node)
        return node

    def decision(self, test: ast.expr, tested: int) -> ast.expr:
        """`test`, whose last point is `tested`, in front of the branch that was just rewritten."""
        return ast.copy_location(ast.IfExp(beyond(tested), within(self.last), test), test)

    def operands(self, nodes: list[ast.expr]) -> list[ast.expr]:
        """Rewrite expressions that are evaluated one after another."""
        results = []
        with self.region():
            for i, node in enumerate(nodes):
                result = self.rewrite(node)
                results.append(self._kept(result) if self.has_points(*nodes[i + 1 :]) else result)
        return results

    def _kept(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Constant) or is_support(node):
            return node
        if isinstance(node, ast.Starred):
            return ast.Starred(self._kept(ast.Tuple([node], ast.Load())), ast.Load())
        name = self.temporary(node)
        kept = ast.IfExp(beyond(self.last), load(name), ast.NamedExpr(store(name), node))
        return ast.copy_location(kept, node) if hasattr(node, "lineno") else kept

    def _call(self, node: ast.Call, *, is_point: bool = False) -> ast.expr:
        is_point = is_point or self._is_point(node)
        if node.args and isinstance(first := node.args[0], ast.GeneratorExp) and not node.keywords:
            callee = self.value_of(node.func)
            if any(callee is consumer for consumer in _CONSUMERS):
                node.args[0] = ast.copy_location(ast.ListComp(first.elt, first.generators), first)
        function = node.func
        values = self.operands([function, *node.args, *(k.value for k in node.keywords)])
        node.func, node.args = values[0], values[1 : 1 + len(node.args)]
        for keyword, value in zip(node.keywords, values[1 + len(node.args) :], strict=True):
            keyword.value = value
        if not is_point:
            return node

        self.points.append(Point(self._in_use, self.has_cleanup))
        call = support("call", ast.Constant(self.last), node.func, *node.args)
        call.keywords = node.keywords
        again = support("reenter", ast.NamedExpr(store(TARGET), ast.Constant(0)))
        for made in (call, again):
            ast.copy_location(made, node)
            ast.copy_location(made.func, function)  # Python takes the line of a method call from it
        return ast.copy_location(ast.IfExp(compare(TARGET, ast.Eq(), self.last), again, call), node)

    def _dict(self, node: ast.Dict) -> None:
        pairs = zip(node.keys, node.values, strict=True)
        parts = iter(self.operands([part for pair in pairs for part in pair if part is not None]))
        for i, key in enumerate(node.keys):
            node.keys[i], node.values[i] = key and next(parts), next(parts)

    def _short_circuit(self, node: ast.BoolOp) -> None:
        goes_on = ast.Constant(isinstance(node.op, ast.And))
        for i, value in enumerate(node.values):
            node.values[i] = self.rewrite(value)
            if i + 1 < len(node.values):
                node.values[i] = ast.IfExp(beyond(self.last), goes_on, node.values[i])

    def _comprehension(self, node: Comprehension) -> ast.expr:
        """A call of a function with a loop, which is made resumable when it is first called."""
        result = load(".result")
        if isinstance(node, ast.DictComp):
            kind, empty = "dictcomp", "{}"
            pair = ast.Tuple([node.key, node.value], ast.Load())
            item = ast.Subscript(result, load(".key"), ast.Store())
            unpack = ast.Assign([ast.Tuple([store(".key"), store(".value")], ast.Store())], pair)
            body: list[ast.stmt] = [unpack, ast.Assign([item], load(".value"))]
        else:
            is_set = isinstance(node, ast.SetComp)
            kind, empty, method = (
                ("setcomp", "{*()}", "add") if is_set else ("listcomp", "[]", "append")
            )
            add = ast.Expr(ast.Call(ast.Attribute(result, method, ast.Load()), [node.elt], []))
            body = [add]
        for clause in reversed(node.generators):
            for condition in reversed(clause.ifs):
                body = [ast.If(condition, body, [])]
            items = load(".items") if clause is node.generators[0] else clause.iter
            body = [ast.For(clause.target, items, body, [])]
        (line,) = parse(empty).body
        assert isinstance(line, ast.Expr)
        start = line.value
        for part in ast.walk(start):
            ast.copy_location(part, node)
        name = f"<{kind} {len(self.comprehensions) + 1}>"
        function = define(name, [".items"], [assign(".result", start), *body, ast.Return(result)])
        self.comprehensions.append(ast.fix_missing_locations(ast.copy_location(function, node)))
        callee = ast.copy_location(load(name), node)
        callee.end_lineno, callee.end_col_offset = node.lineno, node.col_offset
        call = ast.Call(callee, [self.iterable(node.generators[0].iter)], [])
        return self._call(ast.copy_location(call, node), is_point=True)

    def iterable(self, node: ast.expr) -> ast.expr:
        """An iterator over `node`, of a kind that can be copied if there is one."""
        if isinstance(node, ast.Call) and any(
            self.value_of(node.func) is f for f in (enumerate, zip)
        ):
            count = 1 if self.value_of(node.func) is enumerate else len(node.args)
            for i, part in enumerate(node.args[:count]):
                node.args[i] = part if isinstance(part, ast.Starred) else self.iterable(part)
            return node
        match node:
            case ast.Name(".items"):  # it has been through here
                return node
            case ast.Call(ast.Attribute(table, "iterrows"), [], []):
                return ast.copy_location(support("iterrows", table), node)
        return ast.copy_location(support("iterate", node), node)

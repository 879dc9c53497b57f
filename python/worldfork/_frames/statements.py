"""Makes statements resumable.

The control structure stays. On the way back to a point, the statements before it are skipped and
each test takes the branch that holds it. A statement of a kind that is not handled has no points.
"""

from __future__ import annotations

import ast
import copy

from worldfork._core import scope
from worldfork._frames.expressions import Expressions
from worldfork._frames.syntax import TARGET, beyond, compare, unless_resuming, within
from worldfork.rewrite.syntax import assign, load, store, support

_NEXT = ".next"  # what a `for` or a `with` gives, before it is assigned to its target
_IN_PLACE: dict[type[ast.operator], str] = {
    ast.Add: "iadd",
    ast.Sub: "isub",
    ast.Mult: "imul",
    ast.MatMult: "imatmul",
    ast.Div: "itruediv",
    ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod",
    ast.Pow: "ipow",
    ast.LShift: "ilshift",
    ast.RShift: "irshift",
    ast.BitOr: "ior",
    ast.BitXor: "ixor",
    ast.BitAnd: "iand",
}


class Statements:
    """Rewrites the statements of one function."""

    def __init__(self, expressions: Expressions) -> None:
        self._expressions = expressions
        self._emitted: list[tuple[ast.stmt, int]] = []  # each with its last point

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        outer, self._emitted = self._emitted, []
        for statement in statements:
            first = len(self._emitted)
            with self._expressions.region():
                self._statement(statement)
            for made, _ in self._emitted[first:]:
                ast.copy_location(made, statement)
        emitted, self._emitted = self._emitted, outer

        guards: dict[int, ast.If] = {}
        result: list[ast.stmt] = []
        for made, last in emitted:
            if last == self._expressions.last:
                result.append(made)
            elif last in guards:
                guards[last].body.append(made)
            else:
                guards[last] = ast.copy_location(ast.If(within(last), [made], []), made)
                result.append(guards[last])
        return result

    def _emit(self, statement: ast.stmt) -> None:
        self._emitted.append((statement, self._expressions.last))

    def _hold(self, node: ast.expr) -> ast.Name:
        """Evaluate `node` now, into a temporary."""
        value = self._expressions.rewrite(node)
        name = self._expressions.temporary(node)
        self._emit(assign(name, value))
        return load(name)

    def _statement(self, node: ast.stmt) -> None:
        expressions = self._expressions
        if not expressions.has_points(node):
            self._emit(node)
            return
        match node:
            case ast.Expr(value=ast.expr() as value) | ast.Return(value=ast.expr() as value):
                node.value = expressions.rewrite(value)
            case ast.Assign(targets=[target]) if expressions.has_points(target):
                node.value = self._hold(node.value)
                self._hold_place(target)
            case ast.Assign():
                node.value = expressions.rewrite(node.value)
            case ast.Raise(exc=ast.expr() as error):
                node.exc, *cause = expressions.operands([error, *filter(None, [node.cause])])
                node.cause = cause[0] if cause else None
            case ast.Assert():
                node.test = expressions.rewrite(node.test)
            case ast.AugAssign():
                node = self._augmented(node)
            case ast.If() | ast.While():
                test, tested = expressions.rewrite(node.test), expressions.last
                node.body = self.block(node.body)
                node.test = expressions.decision(test, tested)
                node.orelse = self.block(node.orelse)
            case ast.For():
                self._for(node)
            case ast.With():
                self._with(node)
            case ast.Try():
                self._try(node)
            case ast.Match():
                self._statement(self._match(node))
                return
        self._emit(node)

    def _hold_place(self, target: ast.expr) -> None:
        if isinstance(target, ast.Attribute | ast.Subscript):
            target.value = self._hold(target.value)
        if isinstance(target, ast.Subscript):
            target.slice = self._hold(target.slice)

    def _augmented(self, node: ast.AugAssign) -> ast.stmt:
        """The old value is read before the right side runs, which may change the variable."""
        self._hold_place(node.target)
        place = copy.copy(node.target)
        place.ctx = ast.Load()
        old = self._hold(place)
        new = support(_IN_PLACE[type(node.op)], old, self._expressions.rewrite(node.value))
        return ast.Assign([node.target], _on_first_line(new, node))

    def _for(self, node: ast.For) -> None:
        items = self._hold(self._expressions.iterable(node.iter))
        node.body = [
            unless_resuming(ast.Assign([node.target], load(_NEXT))),
            *self.block(node.body),
        ]
        again = support("rejoin", items, within(self._expressions.last))
        node.target = store(_NEXT)
        node.iter = ast.copy_location(ast.IfExp(load(TARGET), again, items), node.iter)
        node.orelse = self.block(node.orelse)

    def _with(self, node: ast.With) -> None:
        first, *others = node.items
        source = first.context_expr
        # A scope does nothing as a run that has stopped leaves it.
        is_scope = isinstance(source, ast.Call) and self._expressions.value_of(source.func) is scope
        held = self._hold(ast.copy_location(support("Entered", source), source))
        body = [ast.copy_location(ast.With(others, node.body), node)] if others else node.body
        with self._expressions.region(has_cleanup=not is_scope):
            node.body = self.block(list(body))
        if first.optional_vars is not None:
            node.body.insert(0, unless_resuming(ast.Assign([first.optional_vars], load(_NEXT))))
        manager = ast.IfExp(load(TARGET), held, ast.Attribute(held, "manager", ast.Load()))
        node.items = [ast.withitem(ast.copy_location(manager, source), store(_NEXT))]

    def _try(self, node: ast.Try) -> None:
        """A handler is entered again by raising its exception again. `finally` has no points."""
        expressions = self._expressions
        with expressions.region(has_cleanup=True):
            body, tried = self.block(node.body), expressions.last
            again: list[ast.stmt] = []
            with expressions.region():
                error = expressions.temporary(node)
                for handler in node.handlers:
                    if expressions.has_points(*handler.body):
                        keep = unless_resuming(assign(error, support("exception")))
                        handler.body = [keep, *self.block(handler.body)]
                        again = [ast.If(within(expressions.last), [ast.Raise(load(error))], [])]
            node.body = [ast.If(beyond(tried), again or [ast.Pass()], body)]
            node.orelse = self.block(node.orelse)

    def _match(self, node: ast.Match) -> ast.stmt:
        """Notes which case matches, and gives the `if` that runs its body."""
        node.subject = self._hold(node.subject)
        chosen = self._hold(ast.Constant(-1)).id
        branches: list[ast.stmt] = []
        for number, case in reversed(list(enumerate(node.cases))):
            test = ast.copy_location(compare(chosen, ast.Eq(), number), case.pattern)
            branches = [ast.copy_location(ast.If(test, case.body, branches), case.pattern)]
            case.body = [assign(chosen, ast.Constant(number))]
        self._emit(node)
        return branches[0]


def _on_first_line(call: ast.Call, statement: ast.stmt) -> ast.Call:
    ast.copy_location(call.func, statement)
    call.func.end_lineno, call.func.end_col_offset = statement.lineno, statement.col_offset
    return ast.copy_location(call, statement)

"""Rewrites a function so that its control flow, calls and item accesses go through helpers.

No code is copied or moved into another function. `if test: a` and `else: b` become

    branch = fork(test, ...)
    if branch.first: a
    if branch.second(): b
    branch.end()

where both arms run if the test is a latent. The helpers reach the variables through their cells.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from worldfork._masks.exits import Exits, can_leave
from worldfork.rewrite import NotRewritable
from worldfork.rewrite.names import bound_names, own_nodes
from worldfork.rewrite.source import define
from worldfork.rewrite.syntax import assign, load, store, support

_VARIABLES = ".variables"
_IN_PLACE = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
_COMPARISONS = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_LEFT_ALONE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.pattern)
_spots = itertools.count()


def _constant(value: Any) -> ast.expr:
    return ast.Constant(value)


def _spot() -> ast.expr:
    """A number that no other place in any function has."""
    return _constant(next(_spots))


def _member(name: str, attribute: str) -> ast.expr:
    return ast.Attribute(load(name), attribute, ast.Load())


def _method(name: str, attribute: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_member(name, attribute), list(arguments), [])


def transform(tree: ast.FunctionDef, function: FunctionType) -> None:
    """Rewrite `tree` in place. The functions inside it are rewritten when they are called."""
    outer: list[str] = []
    global_names: set[str] = set()
    for node in own_nodes(tree.body):
        if isinstance(node, ast.Yield | ast.YieldFrom | ast.Await):
            raise NotRewritable("it is a generator")
        if isinstance(node, ast.ExceptHandler) or _is_suppress(node):
            raise NotRewritable("it catches exceptions, which a graph does not raise")
        if isinstance(node, ast.Try) and can_leave(node.finalbody):
            raise NotRewritable("it leaves a `finally` block early, which discards an exception")
        if isinstance(node, ast.Nonlocal):
            outer += node.names
        if isinstance(node, ast.Global):
            global_names.update(node.names)
    declarations = [ast.Nonlocal(outer)] * bool(outer) + [ast.Global([*global_names])] * bool(
        global_names
    )
    rewriter = _Rewriter(Exits(tree).stops, global_names)
    rewriter.generic_visit(tree)
    _Reads({*rewriter.names, *function.__code__.co_freevars}).generic_visit(tree)
    holder = define(
        ".holder",
        [],
        [ast.Return(ast.Tuple([*map(load, sorted({*rewriter.names, *outer}))], ast.Load()))],
    )
    start: list[ast.stmt] = [*declarations]
    if rewriter.names or outer:
        cells = support("variables", load(".holder"), _constant(tuple(outer)))
        start += [holder, assign(_VARIABLES, cells)]
    if global_names:
        start.append(ast.Expr(support("refuse_if_masked", _constant("assigns a global"))))
    tree.body[:0] = start


def _is_suppress(node: ast.AST) -> bool:
    return isinstance(node, ast.withitem) and "suppress" in ast.unparse(node.context_expr)


class _Reads(ast.NodeTransformer):
    """Checks each read of these variables, which a branch may have left unassigned."""

    def __init__(self, names: set[str]) -> None:
        self._names = {name for name in names if name.isidentifier()}

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, _LEFT_ALONE) else super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._names and isinstance(node.ctx, ast.Load):
            return ast.copy_location(support("bound", node), node)
        return node


class _Rewriter(ast.NodeTransformer):
    def __init__(self, stops: dict[ast.AST, str], global_names: set[str]) -> None:
        self.names: set[str] = set()
        """The variables whose cells the helpers need."""
        self._stops, self._globals = stops, global_names
        self._temporaries = itertools.count()
        self._may_assign = True  # Python allows no `:=` in the iterable of a comprehension

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _LEFT_ALONE):
            return node
        result = super().visit(node)
        for part in result if isinstance(result, list) else [result]:
            if not hasattr(part, "lineno"):
                ast.copy_location(part, node)
        return result

    def _temporary(self) -> str:
        return f".{next(self._temporaries)}m"  # a live model already has those of `_frames`

    def _assigned(self, parts: Iterable[ast.AST]) -> list[ast.expr]:
        """The arguments that tell a helper which variables `parts` assign."""
        names = bound_names(parts) - self._globals
        self.names |= names
        return [load(_VARIABLES) if names else _constant(None), _constant(tuple(sorted(names)))]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        if bound_names(statements) & self._globals:
            holder.body.insert(
                0, ast.Expr(support("refuse_if_masked", _constant("assigns a global")))
            )
        return holder.body

    def _test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth counts."""
        if isinstance(node, ast.BoolOp) and self._may_assign:
            return ast.copy_location(self._short_circuit(node, as_test=True), node)
        return ast.copy_location(support("truth", self.visit(node)), node)

    # Statements

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        return ast.Pass()  # it has moved to the top

    visit_Nonlocal = visit_Global

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        branch, assigned = self._temporary(), self._assigned(node.body + node.orelse)
        begin = assign(branch, support("fork", self._test(node.test), _spot(), *assigned))
        statements = [
            begin,
            ast.If(_member(branch, "first"), self._block(node.body), []),
            ast.If(_method(branch, "second"), self._block(node.orelse) or [ast.Pass()], []),
            ast.Expr(_method(branch, "end")),
        ]
        return [ast.copy_location(statement, node.test) for statement in statements]

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        deferred = ast.copy_location(support("defer_error"), node)
        return ast.If(deferred, [ast.Pass()], [node])

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        if not __debug__:
            return [node]
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        failure = ast.copy_location(ast.Raise(error), node)
        return self.visit_If(ast.If(node.test, [ast.copy_location(ast.Pass(), node)], [failure]))

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        loop = self._temporary()
        begin = assign(loop, support("While", _spot(), *self._assigned([node])))
        node.test = ast.copy_location(_method(loop, "test", self._test(node.test)), node.test)
        node.body = self._block(node.body)
        return [ast.copy_location(begin, node.test), node]

    def visit_For(self, node: ast.For) -> ast.stmt:
        assigned, stop = self._assigned([node.target, *node.body]), _constant(self._stops.get(node))
        items = support("iterate", self.visit(node.iter), _spot(), *assigned, stop)
        node.iter, node.target = ast.copy_location(items, node.iter), self.visit(node.target)
        node.body = self._block(node.body)
        return node

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        by_type = any(
            isinstance(part, ast.MatchClass)
            or (isinstance(part, ast.MatchSingleton) and part.value is not None)
            for case in node.cases
            for part in ast.walk(case.pattern)
        )
        self.generic_visit(node)
        if by_type:
            node.subject = support("matched", node.subject)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        may_be_iterator = isinstance(node.value, ast.Call | ast.GeneratorExp)
        self.generic_visit(node)
        if may_be_iterator:
            node.value = support("held", node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return node
        return self.visit_Assign(ast.Assign([node.target], node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        target, obj, key = node.target, self._temporary(), self._temporary()
        steps: list[ast.stmt] = []
        old: ast.expr
        if isinstance(target, ast.Name):
            old = load(target.id)
        elif isinstance(target, ast.Attribute):
            steps.append(assign(obj, support("owner", self.visit(target.value))))
            old, target.value = _member(obj, target.attr), load(obj)
        else:
            steps.append(assign(obj, support("Items", self.visit(target.value))))
            steps.append(assign(key, self.visit(target.slice)))
            target.value, target.slice = load(obj), load(key)
            old = ast.Subscript(load(obj), load(key), ast.Load())
        name = _constant(f"__i{_IN_PLACE[type(node.op)]}__")
        return [*steps, ast.Assign([target], support("update", name, old, self.visit(node.value)))]

    # Conditions

    def _choice(self, test: ast.expr, assigned: list[ast.expr], *arms: ast.expr) -> ast.expr:
        branch, nothing = self._temporary(), _constant(None)
        begin = ast.NamedExpr(store(branch), support("fork", test, _spot(), *assigned))
        first = ast.IfExp(_member(branch, "first"), arms[0], nothing)
        second = ast.IfExp(_method(branch, "second"), arms[1], nothing)
        return ast.Call(ast.Attribute(begin, "end", ast.Load()), [first, second], [])

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._may_assign:
            return self.generic_visit(node)
        assigned = self._assigned([node.body, node.orelse])
        arms = self.visit(node.body), self.visit(node.orelse)
        return self._choice(self._test(node.test), assigned, *arms)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return (
            self._short_circuit(node, as_test=False)
            if self._may_assign
            else self.generic_visit(node)
        )

    def _short_circuit(self, node: ast.BoolOp, *, as_test: bool) -> ast.expr:
        left, *others = node.values
        right = ast.copy_location(ast.BoolOp(node.op, others), node) if others[1:] else others[0]
        assigned, conjunction = self._assigned([right]), isinstance(node.op, ast.And)
        if as_test:
            test, arms = self._test(left), [self._test(right), _constant(not conjunction)]
        else:
            value = self._temporary()
            test, arms = (
                ast.NamedExpr(store(value), self.visit(left)),
                [self.visit(right), load(value)],
            )
        return self._choice(test, assigned, *(arms if conjunction else reversed(arms)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return support("negate", self._test(node.operand))
        if isinstance(node.op, ast.USub) and not isinstance(node.operand, ast.Constant):
            return support("negative", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 and self._may_assign:
            middle = self._temporary()
            head = ast.Compare(
                node.left, node.ops[:1], [ast.NamedExpr(store(middle), node.comparators[0])]
            )
            tail = ast.Compare(load(middle), node.ops[1:], node.comparators[1:])
            chain = ast.copy_location(ast.BoolOp(ast.And(), [head, tail]), node)
            return self._short_circuit(ast.fix_missing_locations(chain), as_test=False)
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot):
            same = support("identical", node.left, node.comparators[0])
            return same if isinstance(node.ops[0], ast.Is) else ast.UnaryOp(ast.Not(), same)
        if len(node.ops) == 1 and (name := _COMPARISONS.get(type(node.ops[0]))):
            return support("comparison", _constant(name), node.left, node.comparators[0])
        if len(node.ops) > 1 or not isinstance(node.ops[0], ast.In | ast.NotIn):
            return node
        found = support("contains", node.left, node.comparators[0])
        return found if isinstance(node.ops[0], ast.In) else support("negate", found)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        may_assign, self._may_assign = self._may_assign, False
        node.iter = self.visit(node.iter)
        self._may_assign = may_assign
        node.ifs = [self._test(test) for test in node.ifs]
        return node

    # Objects

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = ast.copy_location(support("callee", node.func), node.func)
        for keyword in node.keywords:
            if keyword.arg == "out":
                keyword.value = support("output", keyword.value)
            elif keyword.arg in ("inplace", "copy"):
                keyword.value = support("copying", keyword.value, _constant(keyword.arg == "copy"))
        return support("returned", node, _spot())

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return support("load", node.value, node.slice)
        node.value = support("Items", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = support("owner", node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return support("built", self._operand(node), _spot())

    def _operand(self, node: ast.expr) -> ast.expr:
        """The result of an operation inside another is a temporary, and needs no watching."""
        if not isinstance(node, ast.BinOp):
            return self.visit(node)  # type: ignore[no-any-return]
        operands = self._operand(node.left), self._operand(node.right)
        name = _constant(_IN_PLACE[type(node.op)])
        return ast.copy_location(support("binary", name, *operands), node)

    def visit_List(self, node: ast.List | ast.Dict | ast.ListComp | ast.DictComp) -> ast.expr:
        self.generic_visit(node)
        is_target = isinstance(node, ast.List) and not isinstance(node.ctx, ast.Load)
        return node if is_target else support("built", node, _spot())

    visit_Dict = visit_ListComp = visit_DictComp = visit_List

"""Rewrites a function so that it shows each index that it has read from its data."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from types import FunctionType

from worldfork.rewrite.syntax import support


def transform(tree: ast.FunctionDef, function: FunctionType) -> None:
    """The tree calls the helpers `Indexed`, `codes`, `own` and `callee` of `codes.py`."""
    subscripts = _Subscripts(tree, function)
    tree.body = [subscripts.visit(statement) for statement in tree.body]


def _sign_tested(node: ast.AST) -> list[ast.expr]:
    """The `x` of `x >= 0`, `x < 0`, or a comparison of `x` with -1."""
    match node:
        case ast.Compare(left, [ast.GtE() | ast.Lt()], [ast.Constant(0)]):
            return [left]
        case ast.Compare(left, [_], [ast.UnaryOp(ast.USub(), ast.Constant(1))]):
            return [left]
    return []


class _Subscripts(ast.NodeTransformer):
    """Checks each index to which no minus sign of the function's own leads.

    A function that asks which entries of an index are negative deals with them itself.
    """

    def __init__(self, tree: ast.FunctionDef, function: FunctionType) -> None:
        self._sources: dict[str, list[ast.expr]] = defaultdict(list)
        self._tested = {ast.dump(x) for node in ast.walk(tree) for x in _sign_tested(node)}
        constants = {name: function.__globals__.get(name) for name in function.__code__.co_names}
        names = [parameter.arg for parameter in (*tree.args.posonlyargs, *tree.args.args)]
        constants |= zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
        for name, value in (constants | (function.__kwdefaults__ or {})).items():
            if type(value) is int and value == -1:
                self._sources[name].append(ast.UnaryOp(ast.USub(), ast.Constant(1)))
        for node in ast.walk(tree):
            if isinstance(node, ast.For | ast.comprehension):
                self._bind(node.target, node.iter)
            elif isinstance(node, ast.AugAssign):
                self._bind(node.target, ast.BinOp(node.value, node.op, node.value))
            elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
                self._bind(node.target, node.value)
            elif isinstance(node, ast.Assign):
                for target in node.targets:
                    self._bind(target, node.value)
            match node:
                case ast.Call(ast.Attribute(ast.Name() as target, "append" | "extend"), [value]):
                    self._bind(target, value)

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        zipped = isinstance(value, ast.Call) and getattr(value.func, "id", "") == "zip"
        parts = getattr(value, "args" if zipped else "elts", ())
        if isinstance(target, ast.Name):
            self._sources[target.id].append(value)
        elif isinstance(target, ast.Subscript):
            self._bind(target.value, value)
        for i, each in enumerate(targets := getattr(target, "elts", ())):
            self._bind(each, parts[i] if len(parts) == len(targets) else value)

    def _leading_to(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes whose values may become that of `node`."""
        if isinstance(node, ast.Name):
            yield from self._sources.get(node.id, ())
        elif isinstance(node, ast.Subscript):
            yield node.value
        elif isinstance(node, ast.Call):
            yield node.func
            yield from () if getattr(node.func, "attr", "") == "reshape" else node.args
        elif not isinstance(node, ast.Compare):
            yield from ast.iter_child_nodes(node)

    def _is_own(self, index: ast.expr) -> bool:
        if self._tested and ast.dump(index) in self._tested:
            return True
        found: list[ast.AST] = [index]
        for node in found:  # it grows on the way
            found += [source for source in self._leading_to(node) if source not in found]
        return any(isinstance(node, ast.Sub | ast.USub) for node in found)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        read = [i for i, part in enumerate(parts) if not self._is_own(part)]
        self.generic_visit(node)
        node.value = support("Indexed", node.value, ast.Constant(tuple(read)))  # type: ignore[arg-type]
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        own = node.value and self._is_own(node.value)
        self.generic_visit(node)
        if own and node.value:
            node.value = support("own", node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        takes = getattr(node.func, "attr", "") == "take" and node.args
        read = takes and not self._is_own(node.args[:2][-1])
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        own = [not isinstance(arg, ast.Starred) and self._is_own(arg) for arg in given]
        self.generic_visit(node)
        for i, arg in enumerate(node.args):
            node.args[i] = support("own", arg) if own[i] else arg
        for keyword, is_own in zip(node.keywords, own[len(node.args) :], strict=True):
            keyword.value = support("own", keyword.value) if is_own else keyword.value
        if read:
            at = min(len(node.args), 2) - 1
            node.args[at] = support("codes", node.args[at])
        if getattr(node.func, "id", "") != "super":
            node.func = support("callee", node.func)
        return node

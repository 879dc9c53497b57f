"""Positions in a function's own source, by which a saved run says where it stands.

A position is the path to a node of the syntax tree, such as `body[2].body[0].value`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from worldfork._frames.expressions import Expressions
from worldfork.rewrite.names import Comprehension

Span = tuple[int, ...]


class Stop(NamedTuple):
    """A point at which a function may stand."""

    position: str
    held: dict[str, str]
    """For each hidden variable that is in use there, the position whose value it holds."""


def positions(root: ast.AST, prefix: str = "") -> Iterator[tuple[ast.AST, str]]:
    """Each statement and expression under `root`. A docstring does not count."""
    for field, value in ast.iter_fields(root):
        if field == "body" and isinstance(root, ast.FunctionDef):
            value = value[ast.get_docstring(root) is not None :]
        is_list = isinstance(value, list)
        for i, node in enumerate(value if is_list else [value]):
            if isinstance(node, ast.AST):
                position = f"{prefix}{field}[{i}]" if is_list else prefix + field
                if isinstance(node, ast.stmt | ast.expr):
                    yield node, position
                yield from positions(node, position + ".")


def span(node: ast.AST) -> Span:
    """Its place in the file, which every rewritten form of a definition shares."""
    return tuple(getattr(node, name) for name in node._attributes)


def mark(node: ast.AST, position: str) -> None:
    vars(node)["position"] = position


def position_of(node: ast.AST) -> str:
    """That of `node`, or of what a rewriting has wrapped in it. Empty if there is none."""
    return next((vars(n)["position"] for n in ast.walk(node) if "position" in vars(n)), "")


def position_around(node: ast.AST) -> str:
    return position_of(node).rpartition(".")[0]


class Placing(Expressions):
    """Also notes the position of each point and of each temporary."""

    def __init__(
        self, value_of: Callable[[ast.expr], object], may_wait: Callable[[object], bool]
    ) -> None:
        super().__init__(value_of, may_wait)
        self.stops: list[Stop] = []
        self._holds: dict[str, str] = {}

    def temporary(self, holds: ast.AST) -> str:
        name = super().temporary(holds)
        self._holds[name] = position_of(holds)
        return name

    def rewrite(self, node: ast.expr) -> ast.expr:
        position = vars(node).get("position")
        result = super().rewrite(node)
        if position:
            mark(result, position)
        return result

    def _kept(self, node: ast.expr) -> ast.expr:
        """A comprehension's function, and the method of its result, are looked up again."""
        owner = node.value if isinstance(node, ast.Attribute) else node
        is_own = isinstance(owner, ast.Name) and (owner.id == ".result" or owner.id[0] == "<")
        return node if is_own else super()._kept(node)

    def _call(self, node: ast.Call, *, is_point: bool = False) -> ast.expr:
        result = super()._call(node, is_point=is_point)
        if len(self.stops) < len(self.points):
            in_use = self.temporaries[: self.points[-1].temporaries]
            self.stops.append(Stop(position_of(node), {name: self._holds[name] for name in in_use}))
        return result

    def _comprehension(self, node: Comprehension) -> ast.expr:
        position = position_around(node.value if isinstance(node, ast.DictComp) else node.elt)
        result = super()._comprehension(node)
        self.stops[-1] = self.stops[-1]._replace(position=position)
        mark(result, position)
        return result

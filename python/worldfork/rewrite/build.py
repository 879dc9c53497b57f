"""Makes functions from changed trees, with the globals, closure, defaults and lines they had."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from worldfork.rewrite.source import (
    CodeTable,
    NotRewritable,
    compile_like,
    define,
    nested_code,
    parse,
    remember_nested,
    source_of,
)

SAME_NAME = "<rewritten>"
"""A function defined under this name takes the original's, which stays free to mean a global."""


class Template(NamedTuple):
    """The rewritten code of every function that has one code object."""

    code: CodeType
    closure: tuple[int | CellType, ...]
    """For each free variable, its index in the original's closure, or the cell of a helper."""
    notes: Any
    """What the transform returned."""

    def bind(self, original: FunctionType) -> FunctionType:
        """The rewritten twin of `original`. The two share their variables."""
        cells = original.__closure__ or ()
        closure = tuple(cells[c] if isinstance(c, int) else c for c in self.closure)
        twin = FunctionType(
            self.code, original.__globals__, original.__name__, original.__defaults__, closure
        )
        twin.__kwdefaults__ = original.__kwdefaults__
        return twin


class Rewriter:
    """Applies one transform to functions, once for each code object.

    `transform(tree, function)` changes the tree in place, or raises `NotRewritable`. New nodes take
    the position of their parent. The tree may read each of `helpers` as a variable; a name such as
    ".wf" can clash with none of the user's.
    """

    def __init__(
        self,
        transform: Callable[[ast.FunctionDef, FunctionType], Any],
        helpers: Mapping[str, object],
    ) -> None:
        self._transform = transform
        self._helpers = {name: CellType(value) for name, value in helpers.items()}
        self._outcomes: CodeTable[Template | str] = CodeTable()

    def template(self, function: FunctionType) -> Template:
        """The rewritten code of `function`. Raises `NotRewritable`."""
        outcome = self._outcomes.get(function.__code__)
        if outcome is None:
            try:
                outcome = self._build(function)
            except NotRewritable as refusal:
                outcome = str(refusal)
            except RecursionError:  # not remembered: it may fit when the stack is shallower
                raise NotRewritable("it is nested too deeply") from None
            self._outcomes.put(function.__code__, outcome)
        if isinstance(outcome, str):
            raise NotRewritable(outcome)
        return outcome

    def __call__(self, target: Callable[..., Any]) -> Callable[..., Any]:
        """The twin of a function, a method, a partial or an object with `__call__`."""
        if isinstance(target, FunctionType):
            return self.template(target).bind(target)
        if isinstance(target, MethodType):
            return MethodType(self(target.__func__), target.__self__)
        if type(target) is functools.partial:
            return functools.partial(self(target.func), *target.args, **target.keywords)
        for kind in type(target).__mro__:
            if "__call__" in vars(kind):
                if isinstance(call := vars(kind)["__call__"], FunctionType):
                    return MethodType(self(call), target)
                break
        raise NotRewritable("it is not written in Python")

    def _build(self, function: FunctionType) -> Template:
        original, source = function.__code__, source_of(function)
        tree = source.tree()
        notes = self._transform(tree, function)
        tree.name = SAME_NAME
        inner: ast.stmt = tree
        if source.owner is not None:
            # Leading underscores do not count in mangling, and keep it from hiding the real class.
            inner = parse(f"class _____{source.owner}: pass").body[0]
            assert isinstance(inner, ast.ClassDef)
            inner.body = [tree]
        scope = define("<scope>", [*original.co_freevars, *self._helpers], [inner])
        ast.fix_missing_locations(ast.copy_location(scope, tree))
        try:
            module = compile_like(original, [scope])
        except SyntaxError as error:
            raise NotRewritable(f"its rewritten form does not compile ({error.msg})") from None
        code = next(c for c in nested_code(module) if c.co_name == SAME_NAME)
        code = _renamed(code, code.co_qualname, original)
        remember_nested(code, tree, source.owner)
        closure = tuple(
            self._helpers[name] if name in self._helpers else original.co_freevars.index(name)
            for name in code.co_freevars
        )
        return Template(code, closure, notes)


def _renamed(code: CodeType, prefix: str, original: CodeType) -> CodeType:
    constants = tuple(
        _renamed(c, prefix, original) if isinstance(c, CodeType) else c for c in code.co_consts
    )
    path = code.co_qualname.replace(prefix, original.co_qualname, 1)
    return code.replace(
        co_consts=constants,
        co_name=code.co_name.replace(SAME_NAME, original.co_name),
        co_qualname=path.replace(f".<locals>.{SAME_NAME}", ""),
    )

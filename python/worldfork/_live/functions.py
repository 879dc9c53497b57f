"""The functions of a model, the inner ones too, under names that its source gives them."""

from __future__ import annotations

import ast
import collections
import contextlib
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from worldfork._frames.transform import is_body
from worldfork._live import frames
from worldfork._live.catalogue import Catalogue, is_users
from worldfork._live.positions import Span, positions, span
from worldfork.rewrite import NotRewritable
from worldfork.rewrite.source import nested_code, source_of

SCAN = "wf.scan"
_DEFINITIONS = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp)


class Definition(NamedTuple):
    """A function without its variables."""

    code: CodeType
    namespace: dict[str, Any]

    def bare(self) -> FunctionType:
        closure = tuple(CellType() for _ in self.code.co_freevars)
        return FunctionType(self.code, self.namespace, closure=closure)

    def key(self) -> tuple[str, Span] | None:
        """The same for each of its rewritten forms. None if it has no source."""
        try:
            return self.code.co_filename, span(source_of(self.bare()).node)
        except NotRewritable:
            return None

    def body(self) -> CodeType:
        """The code of its frames. Raises `NotRewritable`."""
        code: CodeType = next(filter(is_body, frames.twin(self.bare()).code.co_consts))
        return code


class Functions:
    """An inner function is named `outer/position`."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.definitions: dict[str, Definition] = {}
        self._names: dict[Any, str] = {}
        self._add(SCAN, Definition(frames.scan.__code__, frames.scan.__globals__))
        for name, obj in catalogue.objects.items():
            if isinstance(obj, FunctionType) and is_users(obj):
                outer = Definition(obj.__code__, obj.__globals__)
                self._add(name, outer)
                (self._add_inner if outer.key() else self._add_compiled)(name, outer)

    def name_of(self, definition: Definition) -> str | None:
        return self._names.get(self._identity(definition))

    def _identity(self, definition: Definition) -> Any:
        return definition.key() or id(definition.code), id(definition.namespace)

    def _add(self, name: str, definition: Definition) -> None:
        self.definitions[name] = definition
        self._names.setdefault(self._identity(definition), name)

    def _add_inner(self, name: str, outer: Definition) -> None:
        unnamed = {
            (outer.code.co_filename, span(node)): position
            for node, position in positions(source_of(outer.bare()).tree())
            if isinstance(node, (*_DEFINITIONS, ast.GeneratorExp))
        }
        pending = [outer]
        for each in pending:  # it grows on the way
            codes = list(nested_code(each.code))
            with contextlib.suppress(NotRewritable):  # a comprehension is a function only there
                codes += nested_code(each.body())
            for inner in (Definition(code, outer.namespace) for code in codes):
                if (key := inner.key()) and key in unnamed:
                    self._add(f"{name}/{unnamed.pop(key)}", inner)
                    pending.append(inner)

    def _add_compiled(self, name: str, outer: Definition) -> None:
        """With no source, the model is known by its bytecode, and so are these."""
        counts: collections.Counter[str] = collections.Counter()
        for code in nested_code(outer.code):
            counts[code.co_name] += 1
            inner = Definition(code, outer.namespace)
            self._add(f"{name}/{code.co_name}#{counts[code.co_name]}", inner)

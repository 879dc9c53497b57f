"""Runs rewritten functions up to a wait, and on from it.

A frame is a function's body, whose closure holds its variables, and the point at which it stands.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from worldfork import _core, _scan
from worldfork._checks.reach import is_library
from worldfork._frames import support as plain
from worldfork._frames.transform import SITES, is_body
from worldfork._live import iterators, masked
from worldfork._live.positions import Stop
from worldfork._live.transform import HELPERS, PULL, transform
from worldfork._live.turn import Feed, NotResumable, Turn, Wait, current, stream
from worldfork._tree import LEAF, flatten, unflatten
from worldfork.errors import ModelError
from worldfork.rewrite import NotRewritable, Rewriter
from worldfork.rewrite.build import Template
from worldfork.rewrite.source import CodeTable, Source, remember, source_of

_stops: CodeTable[list[Stop]] = CodeTable()  # by body, then by point
_SITES = frozenset(map(id, SITES))
_idle_cells: CodeTable[list[list[int]]] = CodeTable()


class Frames(Turn):
    """A turn that goes on from where the last one stopped, with at most one item."""

    def __init__(self, tap: _core.Tap, items: list[Any], keep: Callable[[Any], None]) -> None:
        super().__init__(tap, items, keep)
        self.stack: list[list[Any]] = []
        self._ahead: list[Any] = []  # on the way back in: the call that waits, and the frames
        self._refusal = "it waits inside a generator, a constructor, wf.condition or a library"

    def start(self, model: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return self.call(model, args, {})

    def resume(self, state: Any) -> Any:
        frames, waiting = state
        self._ahead = [waiting, *reversed(frames)]
        return self.reenter()

    def reenter(self) -> Any:
        first, second = self._ahead.pop()
        return self._enter(first, int(second)) if self._ahead else self._block(first, second)

    def call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(callee) is str and callee == PULL:
            self._forget(*args)
            return args[0] is None or self._block(PULL, args[:1])
        if callee is stream:
            return self._block("stream", _stream_arguments(*args, **kwargs))
        if callee is next and args and isinstance(args[0], iterators.Items):
            return self._block("next", args)
        if callee is iter and len(args) == 1:
            return iterators.iterate(*args)
        if id(callee) in _SITES:
            return self.call_site(callee, *args, **kwargs)
        callee = _REPLACEMENTS.get(id(callee), callee)
        body = self._body(callee, args, kwargs)
        return masked.callee(callee)(*args, **kwargs) if body is None else self._enter(body, 0)

    def _body(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, MethodType):
            return self._body(callee.__func__, (callee.__self__, *args), kwargs)
        if type(callee) is functools.partial:
            return self._body(callee.func, callee.args + args, callee.keywords | kwargs)
        if not isinstance(callee, FunctionType):
            method = getattr(type(callee), "__call__", None)  # noqa: B004
            return (
                self._body(method, (callee, *args), kwargs)
                if type(method) is FunctionType
                else None
            )
        if callee is not scan and is_library(callee.__globals__.get("__name__")):
            return None
        try:
            template = twin(callee)
        except NotRewritable as refusal:
            self._refusal = f"{callee.__qualname__} cannot be resumed: {refusal}"
            return None
        return template.bind(callee)(*args, **kwargs)

    def _enter(self, body: FunctionType, point: int) -> Any:
        self.stack.append([body, point])
        try:
            return masked.callee(body)(point)
        finally:
            self.stack.pop()

    def _block(self, operation: str, args: tuple[Any, ...]) -> Any:
        """One of the calls that may wait."""
        masked.check_unmasked("loops or waits for data")
        if operation == "stream":
            pushes = 1
        elif args[0].more():
            pushes = args[0].feeds()
        else:
            return False if operation == PULL else next(iter(()), *args[1:])
        if pushes > 1:
            raise ModelError("a model takes one feed: push tuples in place of zipping two")
        if pushes and self.taken == len(self.items):
            self._stop(operation, args)
        if operation == "stream":
            return stream(*args)
        return operation == PULL or args[0].take()

    def _stop(self, operation: str, args: tuple[Any, ...]) -> NoReturn:
        for body, point in self.stack:
            for cell in _idle(body.__code__, point):
                body.__closure__[cell].cell_contents = None
        masked.check_variables()
        self.keep((tuple((body, str(point)) for body, point in self.stack), (operation, args)))
        raise Wait

    def wait(self) -> NoReturn:
        raise NotResumable(self._refusal)

    def _forget(self, items: iterators.Items | None, dead: str, appended: str) -> None:
        """At the head of an endless loop, drop what nothing will read."""
        if (dead or appended) and (items is None or items.endless()):
            _empty(self.stack[-1][0], dead.split())
            _empty(self.stack[-1][0], appended.split(), list)

    def foresee(self, unknown: Any, value: Any) -> None:
        """In a forecast, the variables that hold what was observed take its draw."""
        if unknown is None or unknown is np.nan:  # any variable may hold these
            return
        for body, _ in self.stack:
            for cell in body.__closure__:
                with contextlib.suppress(ValueError):  # it is empty
                    cell.cell_contents = _filled(cell.cell_contents, unknown, value, set())


def _filled(x: Any, unknown: Any, value: Any, seen: set[int]) -> Any:
    """`x` with `value` for `unknown`. Mutable containers are changed in place."""
    if x is unknown:
        return value
    if isinstance(x, tuple):
        parts = [_filled(part, unknown, value, seen) for part in x]
        return x if all(map(operator.is_, parts, x)) else getattr(x, "_make", tuple)(parts)
    if isinstance(x, dict | list | collections.deque) and id(x) not in seen:
        seen.add(id(x))
        for key, part in list(x.items() if isinstance(x, dict) else enumerate(x)):
            if (new := _filled(part, unknown, value, seen)) is not part:
                x[key] = new
    return x


def twin(function: FunctionType) -> Template:
    """The rewritten form of `function`. Raises `NotRewritable`."""
    template = _rewriter.template(function)
    if _stops.get(template.code) is None:
        node, stops = template.notes
        body = next(filter(is_body, template.code.co_consts))
        remember(body, Source(node, source_of(function).owner))
        for code in (template.code, body):
            _stops.put(code, stops)
    return template


def stops_of(body: CodeType) -> list[Stop]:
    """By point, from 1."""
    return _stops.get(body) or []


def _idle(body: CodeType, point: int) -> list[int]:
    """The cells of the hidden variables that are not in use at a point."""
    if (cells := _idle_cells.get(body)) is None:
        hidden = [(i, v) for i, v in enumerate(body.co_freevars) if v[0] == "." and v != HELPERS]
        idle = [[i for i, v in hidden if not stop.held.get(v)] for stop in stops_of(body)]
        cells = _idle_cells.put(body, idle)
    return cells[point - 1]


def _empty(body: Any, names: list[str], make: Callable[[], Any] | None = None) -> None:
    for name, cell in zip(body.__code__.co_freevars, body.__closure__, strict=True):
        if name in names:
            cell.cell_contents = None if make is None else make()


def _stream_arguments(name: Any, d: object) -> tuple[Any, object]:
    return name, d


def _frames() -> Frames:
    turn = current.get()
    assert isinstance(turn, Frames)
    return turn


def _call(point: int, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    frames = _frames()
    frames.stack[-1][1] = point
    return frames.call(callee, args, kwargs)


class Scope:
    """`wf.scope`, or with `step`, one step of a scan. A wait leaves it, and it is entered again."""

    __slots__ = ("name", "step")

    def __init__(self, name: Any, step: bool | None = None) -> None:
        self.name, self.step = name, step

    def __enter__(self) -> None:
        if self.step:
            _core.enter_step(_core.name_part(self.name))
        else:
            _core.scope(self.name).__enter__()

    def __exit__(self, *error: object) -> None:
        if self.step:
            _core.leave_step()
        else:
            scope = _core.scope(None)
            scope._rejoin()  # type: ignore[attr-defined]
            scope.__exit__()


class Entered:
    """Stands for the manager of a `with`, on the way back into its block."""

    __slots__ = ("manager",)

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> None:
        self.manager.__enter__()

    def __exit__(self, *error: Any) -> Any:
        return self.manager.__exit__(*error)


def _rows(xs: Any) -> tuple[iterators.Items, Any]:
    sequences, structure = flatten(xs, is_leaf=_scan._is_sequence)
    if not any(isinstance(sequence, Feed) for sequence in sequences):
        sequences, structure = _scan.split_inputs(xs)
    return iterators.Zipped(*sequences), None if structure is LEAF else unflatten(
        structure, [0] * len(sequences)
    )


def scan(step: Any, init: Any, xs: Any) -> Any:
    """`wf.scan`, as a loop that may wait."""
    rows, pattern = _rows(xs)
    outs = []
    for t, row in enumerate(rows):
        x = row[0] if pattern is None else unflatten(flatten(pattern)[1], row)
        with Scope(t, True):
            result = step(init, x)
        init, out = _scan.split_result(result)
        outs.append(out)
    return init, _scan._stack(outs)


SCAN_NAMES = {
    **{"step": "step", "init": "carry", "pattern": "pattern", "outs": "outputs"},
    **{"body[2]": "loop", "body[2].body[1].body[0].value": "step"},
    **{"@body[2]": "rows", "@body[2].body[1].items[0].context_expr": "scope"},
}
"""What saved runs call the variables and positions of `scan`, which is no part of their model."""

_REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(enumerate): iterators.enumerated,
    id(zip): iterators.Zipped,
    id(itertools.count): iterators.Counted,
    id(_core.scope): Scope,
    id(_scan.scan): scan,
}

support = SimpleNamespace(
    **{name: getattr(plain, name) for name in plain.__all__}
    | {
        "call": _call,
        "reenter": lambda _: _frames().reenter(),
        "iterate": iterators.iterate,
        "lookup": iterators.lookup,
        "next_of": lambda items: items.take(),
        "Entered": Entered,
    }
)
_rewriter = Rewriter(transform, {HELPERS: support})

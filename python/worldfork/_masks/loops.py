"""Loops whose length depends on a latent.

One with a known bound is unrolled, with each turn under a mask. One without is folded into a single
operation of the graph, which needs scalar state and no sites.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from types import CellType, GeneratorType
from typing import Any, NoReturn

from worldfork._core import Expr
from worldfork._masks.branches import Branch, Variables, both, fork, mask, negate, truth
from worldfork._masks.journal import UNBOUND, restore, save, unwrap
from worldfork._masks.merging import is_scalar
from worldfork._masks.session import Lost, current, refuse
from worldfork._symbolic.base import Value, as_array, ops

_FEW_TURNS = 128
"""A loop that may be longer is folded if it can be."""
_MOST_TURNS = 10_000
_MOST_NESTED_TURNS = 64
_UNBOUNDED = (
    "has a loop whose length depends on a latent and has no small bound, with sites or more than "
    "numbers in its state; loop over a fixed range, with an `if` or a `break` inside"
)


def _kind(value: Value) -> int:
    return "bif".index(as_array(value).dtype.kind.replace("u", "i"))


class _Fold:
    """Records one turn on placeholders, and again if that widens the type of the state."""

    def __init__(self, condition: Value, spot: int, variables: Variables) -> None:
        self._session, self._variables = current(), variables
        self._session.folding.append(spot)
        self._branch = Branch(condition, None, variables)
        self._first_site = self._session.recording.sites
        self._entry = self._values()
        self._initial = {name: x for name, x in self._entry.items() if is_scalar(x)}
        self._begin_turn()

    def _values(self) -> dict[str, Any]:
        return {name: unwrap(save(cell))[0] for name, cell in self._variables.items()}

    def _begin_turn(self) -> None:
        placeholder = self._session.recording.placeholder
        self._state = {name: placeholder(x) for name, x in self._initial.items()}
        for name, cell in self._variables.items():
            other = UNBOUND if self._entry[name] is UNBOUND else self._lost(name)
            restore(cell, self._state.get(name, other))

    def _lost(self, name: str) -> Lost:
        return Lost(self._variables[name], name, "change in a loop whose length is a latent's")

    def end_turn(self, again: Value) -> bool:
        """Whether the turn must be recorded once more."""
        values = self._values()
        changed_objects = len(self._branch.arm.before) > len(values)
        if changed_objects or not all(is_scalar(values[name]) for name in self._state):
            refuse(_UNBOUNDED)
        wider = {
            name: ops.convert(self._initial.get(name, 0), "bif"[_kind(x)])
            for name, x in values.items()
            if is_scalar(x) and (name not in self._state or _kind(x) > _kind(self._state[name]))
        }
        if wider:
            self._initial |= wider
            self._session.recording.drop_sites(self._first_site)
            self._begin_turn()
            return True
        last: Any = self._state and self._session.recording.loop(
            mask(),
            self._initial.values(),
            self._first_site,
            self._state.values(),
            [values[name] for name in self._state],
            again,
        )
        if not last:
            refuse(_UNBOUNDED)
        results = dict(zip(self._state, last, strict=True))
        for name, cell in self._variables.items():
            restore(cell, results.get(name, self._lost(name)))
        self._branch.close()
        self._session.folding.pop()
        return False


class While:
    """`while loop.test(condition):`. Unrolled turns nest, so a counter stays a plain number."""

    def __init__(self, spot: int, variables: Variables, names: Iterable[str]) -> None:
        self._spot, self._variables = spot, {name: variables[name] for name in names}
        self._fold: _Fold | None = None
        self._turns: list[Branch] = []

    def test(self, value: Any) -> bool:
        condition = truth(value)
        if self._fold:
            return self._fold.end_turn(condition)
        if isinstance(condition, bool):
            while self._turns and not condition:
                self._turns.pop().close()
            return condition
        if self._spot not in current().lessons:
            self._fold = _Fold(condition, self._spot, self._variables)
        elif len(self._turns) < _MOST_NESTED_TURNS:
            self._turns.append(Branch(condition, None, self._variables))
        else:
            refuse(_UNBOUNDED)
        return True


class LatentRange:
    """`range`, with a latent among its arguments. Only a `for` statement can go through it."""

    def __init__(self, *arguments: Value) -> None:
        if any(as_array(x).dtype.kind == "f" for x in arguments):
            raise TypeError("range takes integers")
        self.start, self.stop, *rest = arguments if len(arguments) > 1 else (0, *arguments)
        self.step = operator.index(*rest) if rest else 1

    def __iter__(self) -> NoReturn:
        refuse("goes through a range that depends on a latent outside a `for` statement; use one")

    def candidates(self) -> range | None:
        """A range that holds every value that this one can, if one is known."""
        bounds, rising = current().recording.bounds, self.step > 0
        start, stop = bounds(self.start)[not rising], bounds(self.stop)[rising]
        if math.isinf(start) or math.isinf(stop):
            return None
        if isinstance(self.start, Expr) and abs(self.step) != 1:
            return None
        return range(int(start), int(stop), self.step)

    def before_stop(self, i: Value) -> Value:
        return truth(i < self.stop if self.step > 0 else i > self.stop)

    def holds(self, i: int) -> Value:
        begun = truth(i >= self.start if self.step > 0 else i <= self.start)
        return both(begun, self.before_stop(i))


class _For:
    """A `for` statement. `stop` is the variable that `break` and `return` set, if it has them."""

    def __init__(self, spot: int, variables: Variables, stop: CellType | None) -> None:
        self._spot, self._variables, self._stop = spot, variables, stop

    def _going(self) -> Value:
        return self._stop is None or negate(self._stop.cell_contents)

    def _turn(self, condition: Value, item: Any) -> Iterator[Any]:
        branch = fork(condition, self._spot, self._variables, self._variables)
        if branch.first:
            yield item
        branch.close()

    def over_items(self, items: Any) -> Iterator[Any]:
        iterator, masked, end = iter(items), 0, object()
        for done in itertools.count():
            if (going := self._going()) is False:
                return
            if going is not True:
                if isinstance(items, range):
                    rest = items[done:]
                    yield from self.over_range(LatentRange(rest.start, rest.stop, rest.step))
                    return
                masked += 1
                if masked > _MOST_TURNS or isinstance(items, GeneratorType | itertools.count):
                    refuse(_UNBOUNDED)
            if (item := next(iterator, end)) is end:
                return
            yield from self._turn(going, item)

    def over_range(self, numbers: LatentRange) -> Iterator[Value]:
        candidates = numbers.candidates()
        length = math.inf if candidates is None else len(candidates)
        if length > _FEW_TURNS and self._spot not in current().lessons:
            counter = CellType(numbers.start)
            variables = {**self._variables, ".counter": counter}
            loop = While(self._spot, variables, variables)
            while loop.test(both(self._going(), numbers.before_stop(counter.cell_contents))):
                i = counter.cell_contents  # a placeholder, once the loop is being folded
                counter.cell_contents = i + numbers.step
                yield i
        elif candidates is None or length > _MOST_TURNS:
            refuse(_UNBOUNDED)
        else:
            for i in candidates:
                yield from self._turn(both(self._going(), numbers.holds(i)), i)


def iterate(
    items: Any, spot: int, variables: Variables, names: Iterable[str], stop: str | None
) -> Iterable[Any]:
    """What a `for` statement goes through in place of `items`."""
    latent = isinstance(items, LatentRange)
    if not latent and stop is None:
        return items  # type: ignore[no-any-return]
    own = {name: variables[name] for name in names}
    loop = _For(spot, own, None if stop is None else variables[stop])
    return loop.over_range(items) if latent else loop.over_items(items)

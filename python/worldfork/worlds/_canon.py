"""Canonical worlds: what one inference freezes, owns and may spend."""

from __future__ import annotations

import collections.abc
import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from worldfork import _core
from worldfork._awaiting import completed
from worldfork._errands import Party, current_party, working_for
from worldfork._state import Fixed, effect, shared, slot_watch
from worldfork.errors import BudgetError, ModelError, OptionError, StateError, UnsupportedError
from worldfork.worlds import _results
from worldfork.worlds._budget import Budget
from worldfork.worlds._scope import Entry, Scope, Start
from worldfork.worlds._system import World, _Home, check_grades, current

T = TypeVar("T")
Grant: TypeAlias = Budget | collections.abc.Mapping[str, float]


class Canon(Fixed):
    """What the runs of one inference derive from. The engine finds it in `current`.

    One inside another keeps the outer one's systems and budget, and has a scope of its own. With
    `ahead` it freezes a world for an inference that is about to start on another thread.
    """

    def __init__(
        self, world: World | None = None, budget: Grant | None = None, *, ahead: bool = False
    ) -> None:
        if not isinstance(world, World | None):
            raise OptionError(f"world must be a wf.worlds.World, not a {type(world).__name__}")
        outer = current.get()
        if outer and outer.scope.status != "open":  # a task keeps the context that it began in
            outer = None
        self._world, self._ahead = world, ahead
        self._worlds: list[World] = [*(outer._worlds if outer else ()), *([world] if world else ())]
        self._inherits = outer is not None and (outer._ahead or _core.in_run())
        self.frozen: dict[_Home, Any] = dict(outer.frozen) if outer else {}
        self.budget: Budget | None = _authority(budget, outer.budget if outer else None)
        self.outer: Canon | None = outer
        self._paid_by_run = outer is not None and outer.budget is not None and _core.in_run()
        self._failure: Exception | None = None
        self._spent_before = self.budget.spent if self.budget else {}
        self.native = _core.Canon(self.budget._native if self.budget else None)
        self.scope: Scope = Scope()
        self.opaque: dict[int, str] = dict(outer.opaque) if outer else {}
        """The names of the systems and resources, by identity. No result may hold one."""

    @contextlib.contextmanager
    def opened(self) -> Iterator[Canon]:
        """Freezes the world and makes this current. On the way out, everything is released."""
        with self.scope, contextlib.ExitStack() as ending:
            ending.callback(self.frozen.clear)
            self.freeze()
            for watch in (slot_watch, *(home.watch for home in self.frozen)):
                ending.enter_context(watch.during(self))
            ending.callback(current.reset, current.set(self))
            with self._failing():
                yield self

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        """Raises what `fail` was given. A nested inference that runs out fails its payer too."""
        try:
            try:
                yield
            except Exception:  # it may be what the model made of the failure
                if self._failure is None:
                    raise
            if self._failure is not None:
                raise self._failure
        except BudgetError as error:
            if self.outer is not None and self._paid_by_run:
                self.outer.fail(error)
            raise

    def fail(self, error: Exception) -> None:
        """Makes the inference end with `error`, even if it is caught."""
        self._failure = self._failure or error

    def freeze(self) -> None:
        for world in self._worlds:
            world._canons.add(self)
        if self._world is None:
            return
        check_grades(self._world)
        for name, system in self._world.items():
            self.opaque[id(system)] = name
            if self._inherits and system._home in self.frozen:
                continue
            start = functools.partial(system.freeze, system._home._outside)
            try:
                (entry,) = self.scope._acquire([start], system.release, at_once=False)
            except ModelError as error:
                raise UnsupportedError(f"the system '{name}' is refused: {error}") from error
            entry.name, self.frozen[system._home] = name, entry.value

    def spent(self) -> dict[str, float]:
        """Since it was made, under the names that a result's `stats` has."""
        now = self.budget.spent if self.budget else {}
        return {f"spent_{name}": x - self._spent_before[name] for name, x in now.items()}

    def plain(self, result: Any) -> Any:
        """What a run returned, with plain values in place of systems and resources."""
        return _results.plain(result, self.opaque)


def _authority(grant: Grant | None, outer: Budget | None) -> Budget | None:
    if grant is None or grant is outer:
        return outer
    if outer is not None:
        raise OptionError(
            "an inference inside one that has a budget spends from that: drop budget="
        )
    if isinstance(grant, Budget):
        return grant
    if not isinstance(grant, collections.abc.Mapping) or not all(type(k) is str for k in grant):
        raise OptionError(
            f"budget must be a wf.worlds.Budget or amounts by name, as in {{'tokens': 1000}}, "
            f"not {grant!r}"
        )
    return Budget(**grant)


@contextlib.contextmanager
def canonical(world: World | None = None, budget: Grant | None = None) -> Iterator[Scope]:
    """Does for a block what `world=` and `budget=` do for an algorithm, and gives its scope.

    It serves sessions, `wf.gfi` and algorithms of your own, which must end inside the block.
    """
    with Canon(world, budget).opened() as canon:
        yield canon.scope


def spend(**amounts: float) -> None:
    """Charge the budget, as in `spend(tokens=1)`, before doing what costs that much.

    A replay is not charged again. If the budget cannot cover the amounts, nothing is charged and
    the inference ends with a `BudgetError`, even if the model catches it. With no budget, it is
    free.
    """
    if _core.spend_in_run(amounts):
        return
    if (canon := current.get()) is None:
        _core.refuse_if_stray("spend")
    elif canon.budget is not None:
        try:
            canon.budget._native.spend(amounts)
        except BudgetError as error:
            if current_party() == "model":
                canon.fail(error)
            raise


def balance(currency: str) -> float:
    """The current run's share of the budget, or infinity if there is no budget.

    Shares depend on the other runs, so a model whose densities depend on this has no fixed target.
    """
    return effect(_core.balance_in_run, currency) if _core.in_run() else math.inf


class _Lease(Fixed):
    """The worlds that may use some resources hold it. When the last has gone, they can go too."""

    def __init__(self, canon: Canon, entries: list[Entry]) -> None:
        self.values = [entry.value for entry in entries]
        self.names = {
            id(entry.value): entry.name
            for entry in entries
            if not isinstance(entry.value, int | float | str | bytes | None)
        }
        for value in self.values:
            shared(value)
        canon.opaque.update(self.names)
        if _core.in_run():
            weakref.finalize(self, _retire, canon.scope, canon.opaque, entries).atexit = False


def _retire(scope: Scope, opaque: dict[int, str], entries: list[Entry]) -> None:
    """It may be called in the middle of a fork, so the releases wait for the next acquisition."""
    for entry in entries:
        opaque.pop(id(entry.value), None)
    scope._unused.extend(entries)


def _lease(starts: list[Start[T]], release: Callable[[T], object], at_once: bool) -> list[T]:
    held = _core.slot_values()
    canon = current.get()
    if canon is None:
        raise StateError("outside an algorithm, acquire needs `with wf.worlds.canonical():`")
    party: Party = "application" if held is None else "model"

    def end(value: T) -> None:
        with working_for(party):
            completed(release(value), cleanup=True)

    def begin() -> _Lease:
        with working_for(party):
            ending = end if callable(release) else release  # which the scope refuses
            return _Lease(canon, canon.scope._acquire(starts, ending, at_once=at_once))

    lease = effect(begin)
    if held is not None:
        held[lease] = None
    return list(lease.values)


def acquire(start: Start[T], release: Callable[[T], object]) -> T:
    """In a model, returns `start()`, which the run and its later forks then share.

    A replay does not start it again. `release` gets it once, some time after the last of those
    runs has gone, and before the inference returns or raises.
    """
    return _lease([start], release, at_once=False)[0]


def acquire_all(starts: Iterable[Start[T]], release: Callable[[T], object]) -> list[T]:
    """As `acquire`, with a thread for each start. The first failure is raised at once, as a
    `ScopeError`, and the inference joins and releases the rest."""
    return _lease(list(starts), release, at_once=True)

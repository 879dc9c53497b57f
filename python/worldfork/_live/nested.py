"""SMC² on a live model. All its filters are one `Filter`, whose lanes the native side groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from worldfork import _core
from worldfork._frames import replay_only
from worldfork._live.filter import Filter, Settings, encode_item
from worldfork._live.graph import Item
from worldfork._live.script import Script
from worldfork._live.turn import NotResumable
from worldfork._live.wrapper import FilterWrapper
from worldfork.errors import OptionError, ZeroWeightError
from worldfork.posterior import Posterior


class Outer(NamedTuple):
    """The options of the parameter particles."""

    parameters: _core.Selector
    parameter_particles: int
    parameter_threshold: float
    moves: int
    step_size: float | None

    def native(self) -> _core.Smc2Options:
        options = _core.Smc2Options()
        for name in self._fields:
            setattr(options, name, getattr(self, name))
        return options


class NestedFilter(FilterWrapper):
    """It keeps the data, since each move runs new filters over all of them."""

    def __init__(self, script: Script, settings: Settings, outer: Outer) -> None:
        self.script, self.settings, self.outer = script, settings, outer
        self._items: list[Item] = []
        self._forks = 0

        def opening(model: object, args: object) -> None:
            script.advance(_core.Tap(), None, [], 0, slots=True)

        with replay_only():
            model = _core.worlds_model(opening, (script.model, script.args))
            try:
                self.native = _core.LiveNested(
                    model, outer.native(), settings.options(), settings.lag
                )
            except OptionError as error:
                if str(error).startswith("parameters "):
                    raise OptionError(f"{error} before the model first waits for data") from None
                raise

    @classmethod
    def start(
        cls, model: Callable[..., Any], args: tuple[Any, ...], settings: Settings, outer: Outer
    ) -> NestedFilter:
        def begin(script: Script) -> NestedFilter:
            made = cls(script, settings, outer)
            with replay_only():
                made.native.start(lambda bank: Filter(script, settings, bank).begin())
            return made

        try:
            return begin(Script(model, args, None, settings.mentions()))
        except NotResumable as reason:
            return begin(Script(model, args, str(reason), settings.mentions()))

    @property
    def filter(self) -> Filter:
        current: Any = self.native.filter
        assert isinstance(current, Filter)
        return current

    @filter.setter
    def filter(self, current: Filter) -> None:
        self.native.filter = current

    @property
    def items(self) -> list[Item]:
        """The data so far."""
        del self._items[self.pushes :]
        return self._items

    @property
    def log_evidence(self) -> float:
        return self.native.log_evidence

    def push(self, value: Any) -> None:
        """The moves come first: whatever fails in them, the value has not been taken."""
        item = encode_item(value)
        self.native.refresh(self._rerun)
        self.items.append(item)
        self.filter.take(item)

    def _rerun(self, bank: _core.Legs) -> Filter:
        trial = Filter(self.script, self.settings, bank).begin(like=self.filter)
        try:
            for item in self.items:
                trial.take(item)
        except ZeroWeightError:
            pass  # every proposal has failed already
        return trial

    def posterior(self) -> Posterior:
        native, lanes = self.native.posterior(self.engine)
        return self.filter.deliver(native, lanes.astype(int))

    def resume(self, weights: dict[str, Any], items: list[Item]) -> Filter:
        """In place of `start`. The caller gives the filter's runs their states."""
        self._items = items
        bank: Any = self.native.load(weights)
        self.filter = Filter(self.script, self.settings, bank)
        return self.filter

    def fork(self, seed: int | None) -> NestedFilter:
        settings = self.settings._replace(seed=self._seed(seed))
        twin = NestedFilter(self.script, settings, self.outer)
        twin.resume(self.native.save(), list(self.items)).copy_runs(self.filter)
        return twin

    def future(self, seed: int | None) -> Filter:
        """One filter of all the lanes."""
        inner = np.reshape(self.filter.live.log_weights, (self.outer.parameter_particles, -1))
        totals = np.logaddexp.reduce(inner, axis=1)
        outer = self.native.log_weights - np.where(totals > -np.inf, totals, 0)
        joint = (inner + outer[:, None]).ravel()
        return self.filter.ahead(self._seed(seed), joint, self.log_evidence)

    def _seed(self, seed: int | None) -> int:
        self._forks += seed is None
        return self.settings.offspring(self.pushes, self._forks) if seed is None else seed

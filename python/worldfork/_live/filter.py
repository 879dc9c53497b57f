"""The particles of a live model, on whichever engine can run its next push."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from worldfork import _core, _returns, dist
from worldfork._frames import replay_only
from worldfork._live.graph import Node, Steps, signature
from worldfork._live.script import START, Script, State, result_of
from worldfork._live.state import NUMBER, SCALAR, Encoded, decode, encode
from worldfork._live.turn import NotResumable
from worldfork._options import Engine
from worldfork.errors import RecordingError, UnsupportedError
from worldfork.posterior import Posterior, deliver

_LANE = dist.Delta(0)
_NO_ITEM = Encoded(("list",), [])
_SCALAR_ITEMS = {float: ("list", NUMBER), np.float64: ("list", SCALAR)}


class Settings(NamedTuple):
    """The options of `online`, once they are seen to be valid."""

    particles: int
    seed: int
    resample_threshold: float
    resampling: _core.Resampling
    keep: _core.Selector
    filtered: _core.Selector
    names: dict[str, Any]
    """Those two as they were given: a truth value or a list of names; None for a selector."""
    lag: int
    engine: Engine
    limits: _core.Limits

    def live(self) -> _core.Live:
        options = _core.SmcOptions()
        for name in self._fields:
            if name not in ("names", "lag", "engine"):
                setattr(options, name, getattr(self, name))
        return _core.Live(options, self.lag)


class Filter:
    """On the graph engine all runs have one form of state. On the other, each has its own."""

    def __init__(self, script: Script, settings: Settings) -> None:
        self.script, self.settings = script, settings
        self.live = settings.live()
        self.pushes = -1  # until the first wait
        self.steps: Steps | None = None
        self.states: list[State | None] = []
        """On the worlds engine; None for a run that has no weight."""
        self._forks = 0  # since the last push

    @classmethod
    def start(cls, model: Callable[..., Any], args: tuple[Any, ...], settings: Settings) -> Filter:
        """Run every particle to its first wait."""
        try:
            return cls(Script(model, args), settings)._begin()
        except NotResumable as reason:
            return cls(Script(model, args, str(reason)), settings)._begin()

    def _begin(self) -> Filter:
        if self.settings.engine == "worlds":
            self.states = [START] * self.settings.particles
        else:
            self.carry(START, [])
        self._run(_NO_ITEM, None, 0)
        self._settle()
        return self

    def carry(self, state: State, values: list[tuple[Any, bool]]) -> None:
        """Put the particles on the graph engine, with these values in the form of `state`."""
        self.live.assign(values)
        self.steps = Steps(self.script, self.live, self.settings.limits, state)

    @property
    def done(self) -> bool:
        if self.steps:
            return self.steps.node.done
        return all(state.done for state in self.states if state)

    def push(self, value: Any) -> None:
        """After an error nothing has changed. After Ctrl-C the push is whole, or has not begun."""
        key: Any = type(value)
        try:
            if (form := _SCALAR_ITEMS.get(type(value))) and value - value == 0:
                item = Encoded(form, [value])
            else:
                item = encode([value], (), is_item=True)
                key = item.form, signature(item.leaves)
            self._run(item, key, self.pushes + 1)
            self._settle()
        except NotResumable as reason:
            raise UnsupportedError(f"the model cannot wait for the next push: {reason}") from None
        except BaseException:
            self._settle()
            raise

    def _run(self, item: Encoded, key: Hashable, number: int) -> None:
        if self.steps:
            try:
                self.steps.push(item, key, number)
                return
            except RecordingError:
                if self.settings.engine == "graph":
                    raise
        self._run_worlds(self._each_state(), item, number)

    def _settle(self) -> None:
        """Catch up with the native filter, if that has run a leg."""
        pushes = self.live.legs - 1
        if pushes == self.pushes:
            return
        if self.steps and self.live.step >= 0:
            self.steps.arrive()
        else:
            self.states = [outcome and outcome._state for outcome in self.live.outcomes.objects]
            self.steps = None
            self.live.assign([])
        self.pushes, self._forks = pushes, 0

    def _each_state(self) -> list[State | None]:
        if not self.steps:
            return self.states
        node: Node = self.steps.node
        values = self.live.values(None)
        return [
            State(node.form, [v if shared else v[lane] for v, shared in values], node.done)
            if log_weight > -np.inf
            else None
            for lane, log_weight in enumerate(np.asarray(self.live.log_weights))
        ]

    def _run_worlds(self, states: list[State | None], item: Encoded, number: int) -> None:
        script, barrier_due = self.script, False

        def step(model: object, args: object) -> _Outcome:
            nonlocal barrier_due
            state = states[_core.sample(".lane", _LANE)]
            if state is None or state.done:
                return _Outcome(state)
            tap = _core.Tap()
            tap.defers = True
            items = decode(item.form, item.leaves)
            state = script.advance(tap, decode(state.form, state.leaves), items, number, slots=True)
            barrier_due |= tap.barrier_due
            return _Outcome(state)

        with replay_only():
            model = _core.worlds_model(step, (script.model, script.args))
            self.live.push_worlds(model, lambda: barrier_due)

    def posterior(self) -> Posterior:
        done = self.done
        states = self._each_state() if done else []

        def returns(_: _core.Returns, lanes: int) -> Any:
            spare = next(filter(None, states), None)
            if spare is None:
                return np.full(lanes, None)
            return _returns.stack([result_of(state or spare) for state in states])

        return deliver(self.live.posterior("graph" if self.steps else "worlds", done), returns)

    def fork(self, seed: int | None, *, forecast: bool = False) -> Filter:
        """An independent copy. One for a forecast starts with no history, and never resamples."""
        if seed is None:
            sequence = np.random.SeedSequence([self.settings.seed, self.pushes, self._forks])
            seed = int(sequence.generate_state(1, np.uint64)[0])
            self._forks += 1
        script, settings = copy.copy(self.script), self.settings._replace(seed=seed)
        saved = self.live.save()
        if forecast:
            script.forecasts = True
            everything, nothing = _core.SmcOptions().keep, _core.SmcOptions().filtered
            settings = settings._replace(
                resample_threshold=0, keep=everything, filtered=nothing, lag=0
            )
            saved |= {"paths": [(settings.particles, np.zeros(0), [])], "recent": [], "filter": []}
            saved |= {"missing": 0, "least_ess": float(settings.particles)}
        twin = Filter(script, settings)
        twin.live.load(saved)
        twin.pushes, twin.states = self.pushes, self.states
        if self.steps:
            twin.carry(State(self.steps.node.form, [], self.done), self.live.values(None))
        return twin


class _Outcome:
    """A replay of a run compares the numbers that it reached, and not the objects."""

    def __init__(self, state: State | None) -> None:
        self._state = state
        self.leaves = state and state.leaves

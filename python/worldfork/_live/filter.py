"""The particles of a live model, on whichever engine can run its next push."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from worldfork import _core, _returns, dist
from worldfork._frames import replay_only
from worldfork._live.graph import Item, Steps, signature
from worldfork._live.held import Holder
from worldfork._live.script import START, Held, Script, State, result_of
from worldfork._live.state import NUMBER, SCALAR, Form, decode, encode
from worldfork._live.turn import NotResumable
from worldfork._options import Engine
from worldfork._state import Fixed
from worldfork._worlds import Summarised
from worldfork.errors import RecordingError, UnsupportedError
from worldfork.particles import _set_moves
from worldfork.posterior import Posterior, deliver

S = TypeVar("S", State, State | Held)
_LANE = dist.Delta(0)
Carried = list[tuple[Any, bool]]
"""Each value of a state on the graph engine, and whether all lanes share it."""
NO_ITEM: Item = ("list",), [], None, None
_SCALAR_ITEMS: dict[type, Form] = {float: ("list", NUMBER), np.float64: ("list", SCALAR)}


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
    threads: int | None = None
    policy: _core.Policy | None = None
    moves: dict[str, Any] | None = None
    """`rejuvenate` and `anchors`."""

    def options(self) -> _core.SmcOptions:
        options = _core.SmcOptions()
        for name in self._fields:
            if name not in ("names", "lag", "engine", "moves") and getattr(self, name) is not None:
                setattr(options, name, getattr(self, name))
        _set_moves(options, self.moves or {})
        return options

    def mentions(self) -> dict[Any, str]:
        """For each family of sites that an option names, that option."""
        anchors = self.options().anchors
        given = {"keep": self.keep, "filtered": self.filtered, "anchors": anchors}
        found = {name: k for k, sites in given.items() for name in _core.mentioned_families(sites)}
        ruled = _core.mentioned_families(self.policy) if self.policy else []
        return found | dict.fromkeys(ruled, "policy")

    def offspring(self, pushes: int, forks: int) -> int:
        """The seed of a fork that was given none."""
        sequence = np.random.SeedSequence([self.seed, pushes, forks])
        return int(sequence.generate_state(1, np.uint64)[0])


def encode_item(value: Any) -> Item:
    if (form := _SCALAR_ITEMS.get(type(value))) and value - value == 0:
        return form, [value], None, type(value)
    try:
        form, leaves, opaque, _ = encode([value], (), is_item=True)
    except NotResumable as reason:
        raise TypeError(f"the value cannot be pushed: {reason}") from None
    return item_of(form, leaves, opaque)


def item_of(form: Form, leaves: list[Any], opaque: str | None = None) -> Item:
    if form in _SCALAR_ITEMS.values() and type(leaves[0]) in _SCALAR_ITEMS:
        return form, leaves, opaque, float if form[1] == NUMBER else np.float64
    return form, leaves, opaque, (form, signature(leaves))


class Runs(NamedTuple):
    """Where the particles stand: in one form with these values, or else each in its own state."""

    state: State | None
    values: Carried
    states: list[State | None]

    def of(self, lanes: Any) -> Runs:
        values = [(v, True) if shared else (v[lanes], False) for v, shared in self.values]
        return Runs(self.state, values, [self.states[i] for i in lanes if self.states])

    def each(self, size: int) -> list[State | None]:
        if not (state := self.state):
            return self.states
        return [
            state._replace(leaves=[v if shared else v[lane] for v, shared in self.values])
            for lane in range(size)
        ]


class Filter:
    """On the graph engine all runs have one form of state. On the other, each has its own."""

    def __init__(self, script: Script, settings: Settings, live: _core.Legs | None = None) -> None:
        """`live` weighs and selects the runs: by default, as one filter."""
        self.script, self.settings = script, settings
        script.moves = settings.moves is not None
        self.live: Any = live or _core.Live(settings.options(), settings.lag)
        self.pushes: int = self.live.legs - 1  # -1 until the first wait
        self.steps: Steps | None = None
        self.states: Sequence[State | Held | None] = []
        """On the worlds engine; None for a run that has no weight."""
        self._forks = 0  # since the last push

    @classmethod
    def start(cls, model: Callable[..., Any], args: tuple[Any, ...], settings: Settings) -> Filter:
        try:
            return cls(Script(model, args, None, settings.mentions()), settings).begin()
        except NotResumable as reason:
            return cls(Script(model, args, str(reason), settings.mentions()), settings).begin()

    def begin(self, like: Filter | None = None) -> Filter:
        """Run every particle to its first wait: on the engine of `like`, with its recordings."""
        if like and not like.steps:
            self.states = [START] * len(self.live.log_weights)
        else:
            self.adopt(Runs(START, [], []), like.steps if like else None)
        self._run(NO_ITEM, 0)
        self._settle()
        return self

    def runs(self) -> Runs:
        if not self.steps:
            return Runs(None, [], self.each_state())
        return Runs(State(self.steps.node.form, [], self.done, streams=False), self._carried(), [])

    def adopt(self, runs: Runs, recorded: Steps | None = None) -> Filter:
        """Make these the runs of a new filter. It may share the recordings of another."""
        if runs.state is None or self.settings.engine == "worlds":
            self.states = runs.each(len(self.live.log_weights))
            return self
        self.live.assign(runs.values)
        if recorded:
            self.steps = recorded.on(self.live, runs.state)
        else:
            self.steps = Steps(self.script, self.live, self.settings.limits, runs.state)
        return self

    def resume(self, weights: dict[str, Any]) -> Filter:
        """In place of `begin`. The caller gives the runs their states."""
        self.live.load(weights)
        self.pushes = self.live.legs - 1
        return self

    @property
    def done(self) -> bool:
        if self.steps:
            return self.steps.node.done
        return all(state.done for state in self.states if state)

    @property
    def engine(self) -> Literal["graph", "worlds"]:
        return "graph" if self.steps else "worlds"

    @property
    def log_evidence(self) -> float:
        return float(self.live.log_evidence)

    def push(self, value: Any) -> None:
        self.take(encode_item(value))

    def take(self, item: Item) -> None:
        """After an error nothing has changed. After Ctrl-C the push is whole, or has not begun."""
        try:
            self._run(item, self.pushes + 1)
            self._settle()
        except NotResumable as reason:
            raise UnsupportedError(f"the model cannot wait for the next push: {reason}") from None
        except BaseException:
            self._settle()
            raise

    def _run(self, item: Item, number: int) -> None:
        if self.steps:
            try:
                self.steps.push(item, number)
                return
            except RecordingError:
                if self.settings.engine == "graph":
                    raise
        self._run_worlds(self.each_state() if self.steps else self.states, item, number)

    def _settle(self) -> None:
        """Catch up with the native filter, if that has run a leg."""
        pushes = self.live.legs - 1
        if pushes == self.pushes:
            return
        if self.steps and self.live.step >= 0:
            self.steps.arrive()
        else:
            outcomes = self.live.outcomes.objects
            self.states = _descendants([(o.state, o.lane) if o else (None, -1) for o in outcomes])
            self.steps = None
            self.live.assign([])
        self.pushes, self._forks = pushes, 0

    def _carried(self) -> Carried:
        """A lane that has no weight may hold anything, so it shows another's values."""
        log_weights = np.asarray(self.live.log_weights)
        best = self.live.values(int(log_weights.argmax()))
        values: Carried = self.live.values(None)
        for i, ((value, shared), (example, _)) in enumerate(zip(values, best, strict=True)):
            if not shared and value.dtype != np.asarray(example).dtype:
                value[log_weights == -np.inf] = example
                if np.array_equal(whole := value.astype(np.asarray(example).dtype), value):
                    values[i] = whole, False
        return values

    def each_state(self) -> list[State | None]:
        if not self.steps:
            return [state and state.encoded() for state in self.states]
        alive = self.live.log_weights > -np.inf
        return [state if alive[i] else None for i, state in enumerate(self.runs().each(len(alive)))]

    def _run_worlds(self, states: Sequence[State | Held | None], item: Item, number: int) -> None:
        script, barrier_due = self.script, False
        holder = Holder(script.outside)
        number_alone = item[0] in _SCALAR_ITEMS.values() and type(item[1][0]) is item[3]

        def step(model: object, args: object) -> _Outcome:
            nonlocal barrier_due
            state = states[lane := _core.sample(".lane", _LANE)]
            if state is None or state.done:
                return _Outcome(state, lane)
            tap = _core.Tap()
            tap.defers = True
            items = item[1] if number_alone else decode(item[0], item[1])
            state = script.advance_held(tap, state.objects(holder), items, number, True, holder)
            barrier_due |= tap.barrier_due
            return _Outcome(state, lane)

        with replay_only():
            model = _core.worlds_model(step, (script.model, script.args))
            self.live.push_worlds(model, lambda: barrier_due)

    def posterior(self) -> Posterior:
        return self.deliver(self.live.posterior(self.engine, self.done))

    def deliver(self, native: _core.Posterior, lanes: Iterable[int] | None = None) -> Posterior:
        """`lanes` are those of the draws; by default all."""
        states = self.each_state() if self.done else []
        if states and lanes is not None:
            states = [states[lane] for lane in lanes]

        def returns(_: _core.Returns, draws: int) -> Any:
            spare = next(filter(None, states), None)
            if spare is None:
                return np.full(draws, None)
            return _returns.stack([result_of(state or spare) for state in states])

        forgets = self.script.forecasts or 0 < self.settings.lag <= self.pushes
        kept = self.settings.names["keep"]
        return deliver(
            native, returns, not forgets and (self.settings.keep if kept is None else kept)
        )

    def copy_runs(self, source: Filter) -> Filter:
        if source.steps:
            return self.adopt(source.runs())
        self.states = [state and state.forked() for state in source.states]
        return self

    def fork(self, seed: int | None) -> Filter:
        """An independent copy."""
        settings = self.settings._replace(seed=self._seed(seed))
        return Filter(copy.copy(self.script), settings).resume(self.live.save()).copy_runs(self)

    def future(self, seed: int | None) -> Filter:
        return self.ahead(self._seed(seed), self.live.log_weights, self.log_evidence)

    def ahead(self, seed: int, log_weights: Any, log_evidence: float) -> Filter:
        """A copy for a forecast, with these weights. It has no history, and never resamples."""
        script, size, defaults = copy.copy(self.script), len(log_weights), _core.SmcOptions()
        script.forecasts = True
        settings = self.settings._replace(particles=size, seed=seed, resample_threshold=0, lag=0)
        settings = settings._replace(
            moves=None,
            keep=defaults.keep,
            filtered=defaults.filtered,
            resampling=defaults.resampling,
        )
        weights = {
            **{"legs": self.pushes + 1, "missing": 0, "least_ess": float(size)},
            **{"log_evidence": log_evidence, "log_weights": log_weights},
            "log_normaliser": log_evidence - np.logaddexp.reduce(log_weights) + np.log(size),
            **{"paths": [(size, np.zeros(0), [])], "recent": [], "filter": [], "resampled": False},
        }
        return Filter(script, settings).resume(weights).copy_runs(self)

    def _seed(self, seed: int | None) -> int:
        self._forks += seed is None
        return self.settings.offspring(self.pushes, self._forks) if seed is None else seed

    def regrouped(self, live: _core.Legs, groups: Any, other: Filter | None = None) -> Filter:
        """A filter of these groups of lanes. Those of `other` are counted after this one's."""
        size, sources = self.settings.particles, [self, other] if other else [self]
        lanes = (groups.astype(int)[:, None] * size + np.arange(size)).ravel()
        result = Filter(self.script, self.settings, live)
        each = [source.runs() for source in sources]
        if (state := each[0].state) and all(runs.state == state for runs in each):
            columns = zip(*(runs.values for runs in each), strict=True)
            return result.adopt(Runs(state, [_chosen(c, lanes) for c in columns], []), self.steps)
        states = [state for source in sources for state in source.each_state()]
        return result.adopt(Runs(None, [], _descendants([(states[i], i) for i in lanes])))


def _chosen(parts: Sequence[tuple[Any, bool]], lanes: Any) -> tuple[Any, bool]:
    if all(shared and np.array_equal(value, parts[0][0]) for value, shared in parts):
        return parts[0]
    rows = [np.broadcast_to(v, (len(lanes), *np.shape(v))) if shared else v for v, shared in parts]
    return np.concatenate(rows)[lanes], False


def _descendants(children: list[tuple[S | None, int]]) -> list[S | None]:
    """Each comes with its parent, in order. The first child goes on with the parent's streams."""
    return [
        state.forked() if state and i and parent == children[i - 1][1] else state
        for i, (state, parent) in enumerate(children)
    ]


class _Outcome(Fixed, Summarised):
    """A replay of a run compares the numbers that it reached, and not the objects."""

    def __init__(self, state: State | Held | None, lane: int) -> None:
        self.state, self.lane = state, lane

    def summary(self) -> object:
        return self.lane, self.state and self.state.encoded().leaves

"""Resample-move (Gilks and Berzuini 2001) for a live model.

The *window* is the last `lag` pushes, or all of them. Its pushes, chained, are an ordinary model,
whose runs are restored from their samples and moved as in a batch filter. The pushes then run
again with the new samples, which gives the variables and the sites that go with them.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from worldfork import _core, dist, math
from worldfork._frames import replay_only
from worldfork._live.filter import NO_ITEM, Filter, Runs, encode_item
from worldfork._live.graph import Item
from worldfork._live.script import START, State
from worldfork._live.state import decode
from worldfork._live.wrapper import FilterWrapper
from worldfork._recording import record
from worldfork._warnings import warn
from worldfork.errors import RecordingError, UnsupportedError
from worldfork.posterior import Posterior

_LANE = ".lane"


class MovingFilter(FilterWrapper):
    """A push that follows a resampling first moves the particles."""

    def __init__(self, running: Filter) -> None:
        self.filter, self.script, self.settings = running, running.script, running.settings
        self.items: dict[int, Item] = {0: NO_ITEM}
        self.before: dict[int, Runs] = {0: Runs(START, [], [])}
        """The runs as they stood before each push at which a window may start."""
        self.proposed = self.accepted = 0
        self.idle = False
        """Whether the last moves found nothing to propose."""

    @property
    def log_evidence(self) -> float:
        return self.filter.log_evidence

    @property
    def window(self) -> range:
        """The numbers of its pushes. The run up to the first wait is push 0."""
        end, lag = self.pushes + 1, self.settings.lag
        return range(max(end - lag, 0) if lag else 0, end)

    def push(self, value: Any) -> None:
        """The moves come first: whatever fails in them, the value has not been taken."""
        item = encode_item(value)
        if self.filter.live.resampled:
            self._move()
        for table in (self.items, self.before):
            table.pop(self.window.start - 1, None)
        self.items[self.pushes + 1] = item
        if self.settings.lag:
            self.before[self.pushes + 1] = self.filter.runs()
        self.filter.take(item)

    def posterior(self) -> Posterior:
        posterior = self.filter.posterior()
        if self.proposed:
            posterior.stats["move_acceptance_rate"] = self.accepted / self.proposed
        if self.idle:
            warn(
                "rejuvenate found nothing to move: its kernel and anchors must name latents"
                + (" of the last `lag` pushes" if self.settings.lag else "")
            )
        return posterior

    def fork(self, seed: int | None) -> MovingFilter:
        twin = MovingFilter(self.filter.fork(seed))
        twin.items, twin.before = dict(self.items), dict(self.before)
        twin.proposed, twin.accepted, twin.idle = self.proposed, self.accepted, self.idle
        return twin

    def future(self, seed: int | None) -> Filter:
        return self.filter.future(seed)

    def _move(self) -> None:
        saved, size = self.filter.live.save(), self.settings.particles
        columns, origins = _flattened(saved["recent"], size)
        alive = saved["log_weights"] > -np.inf
        base = self.before[self.window.start].of(np.where(alive, origins, origins[alive][0]))
        level = np.where(alive, 0.0, -np.inf)

        options = self.settings.options()
        options.seed = self.settings.offspring(self.pushes, 0)
        _core.pin_lanes(options, [(_LANE, np.arange(size)), *_samples(columns, size)])
        with replay_only():
            moved, proposed, accepted = _core.move_runs(self._chained(base), options, level)

        settled: list[Any] = [*saved["paths"], (size, origins, [])]
        start = saved | {"legs": self.window.start, "log_weights": level, "paths": settled}
        again, before = self._rerun(base, start, _samples(moved[0][2], size))
        redone = again.live.save()
        fresh = {column[0]: column for column in _flattened(redone["recent"], size)[0]}
        old = {column[0] for column in columns}
        for _, _, held in saved["filter"][2:]:
            held[:] = [fresh.get(c[0], c) for c in held if c[0] in fresh or c[0] not in old]
        saved |= {"paths": redone["paths"], "recent": redone["recent"], "resampled": False}
        result = Filter(self.script, self.settings).resume(saved).adopt(again.runs(), again.steps)
        counts = {"proposed": self.proposed + proposed, "accepted": self.accepted + accepted}
        vars(self).update(counts, filter=result, before=before, idle=not proposed)  # all or none

    def _rerun(
        self, base: Runs, start: dict[str, Any], samples: list[tuple[Any, Any]]
    ) -> tuple[Filter, dict[int, Runs]]:
        """The window's pushes with these samples. Its weights mean nothing."""
        settings = self.settings._replace(resample_threshold=1e-300)  # never
        options = settings.options()
        options.filtered = _core.SmcOptions().filtered
        options.keep = self.settings.keep | self.settings.filtered
        _core.pin_lanes(options, samples)
        again = Filter(self.script, settings, _core.Live(options, settings.lag))
        again.resume(start | {"recent": [], "filter": []}).adopt(base, self.filter.steps)
        before = {}
        for number in self.window:
            if settings.lag or number == 0:
                before[number] = again.runs()
            again.take(self.items[number])
        return again, before

    def _chained(self, base: Runs) -> _core.Model:
        """The window as a model, whose first sample chooses a run of `base`."""
        script, lanes = self.script, dist.DiscreteUniform(0, self.settings.particles - 1)
        pushes = [(number, self.items[number]) for number in self.window]

        def run(state: State | None, slots: bool) -> None:
            for number, (form, leaves, *_) in pushes:
                if state and not state.done:
                    place, items = decode(state.form, state.leaves), decode(form, leaves)
                    state = script.advance(_core.Tap(), place, items, number, slots=slots)

        if base.state and self.filter.steps:
            form = base.state

            def recorded(model: object, args: object) -> None:
                lane = _core.sample(_LANE, lanes)
                leaves = [v if shared else math.take(v, lane) for v, shared in base.values]
                run(form._replace(leaves=leaves), slots=False)

            with contextlib.suppress(RecordingError):
                arguments = script.model, script.args
                graph = record(recorded, arguments, self.settings.limits, rewrite=False).graph
                if graph.movable:
                    return graph.model()
        states = base.each(self.settings.particles)

        def plain(model: object, args: object) -> None:
            run(states[_core.sample(_LANE, lanes)], slots=True)

        return _core.worlds_model(plain, (script.model, script.args))


def _flattened(pushes: list[list[Any]], size: int) -> tuple[list[Any], Any]:
    """The columns of these pushes for the lanes as they now are, and the lanes they come from."""
    lanes, columns = np.arange(size), []
    for _, parents, own in reversed([generation for push in pushes for generation in push]):
        for *described, rows, values in own:
            if rows is None:
                columns.append((*described, None, values.reshape(-1, size)[:, lanes].ravel()))
                continue
            places = np.full(size, -1)
            places[rows.astype(int)] = np.arange(len(rows))
            if len(having := np.flatnonzero(places[lanes] >= 0)):
                chosen = values.reshape(len(rows), -1)[places[lanes[having]]]
                columns.append((*described, having, chosen.ravel()))
        if len(parents):
            lanes = parents.astype(int)[lanes]
    return columns, lanes


def _samples(columns: list[Any], size: int) -> list[tuple[Any, Any]]:
    """Each sample's address, and a value for every lane. One that lacks it takes another's."""
    found: dict[Any, Any] = {}
    for address, is_sample, shape, _, rows, values in columns:
        if not is_sample:
            continue
        if rows is None:
            found[address] = values.reshape(-1, size).T.reshape(size, *shape)
            continue
        values = values.reshape(len(rows), *shape)
        table = found.setdefault(address, np.repeat(values[:1], size, axis=0))
        if table.shape[1:] != shape:
            raise UnsupportedError(
                f"site {address!r} has another shape in each run, so rejuvenate cannot move it live"
            )
        table[rows.astype(int)] = values
    return list(found.items())

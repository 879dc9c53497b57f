"""A filter as the contents of a file. docs/saving.md describes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._files import require
from worldfork._live.catalogue import Catalogue
from worldfork._live.filter import Filter, Runs, Settings, item_of
from worldfork._live.fingerprint import check_option, fingerprint, option_digest
from worldfork._live.graph import Item, signature
from worldfork._live.iterators import Items
from worldfork._live.moves import MovingFilter
from worldfork._live.nested import NestedFilter, Outer
from worldfork._live.notation import Notation, tuples
from worldfork._live.script import Script, State
from worldfork._live.state import Form, decode
from worldfork.errors import ModelError, OptionError
from worldfork.select import to_selector

_PLAIN_SETTINGS = ("particles", "seed", "resample_threshold", "lag", "engine")
_OUTER_SETTINGS = ("parameter_particles", "parameter_threshold", "moves", "step_size")
_MOVE_COUNTS = ("proposed", "accepted", "idle")
_LIMITS = ("sites", "graph_nodes", "fibers", "memory")


Running = Filter | MovingFilter | NestedFilter


def contents_of(running: Running) -> dict[str, Any]:
    script, settings = running.script, running.settings
    notation = Notation(Catalogue(script.model, script.args))

    def written(runs: Runs) -> list[dict[str, Any]]:
        groups = [(runs.state, {"values": runs.values})] if runs.state else _grouped(runs.states)
        waiting = "replay" if script.from_top else "frames"
        return [notation.write(s.form, "returned" if s.done else waiting) | g for s, g in groups]

    def data(items: list[Item]) -> list[dict[str, Any]]:
        groups = _grouped([State(form, leaves, False) for form, leaves, *_ in items])
        return [notation.write(state.form, "item") | group for state, group in groups]

    options = {name: getattr(settings, name) for name in _PLAIN_SETTINGS}
    options |= {"resampling": settings.resampling.name, **settings.names}
    options["limits"] = {name: getattr(settings.limits, name) for name in _LIMITS}
    particles = running if isinstance(running, Filter) else running.filter
    contents: dict[str, Any] = {
        "kind": "cursor",
        "model": fingerprint(script.model, script.args),
        "settings": options,
        "objects": {name: option_digest(value) for name, value in _objects(running).items()},
        "unseen": sorted(script.unseen, key=repr),
    }
    contents |= {"from_top": script.from_top, "runs": written(particles.runs())}
    if isinstance(running, NestedFilter):
        options |= {name: getattr(running.outer, name) for name in _OUTER_SETTINGS}
        return contents | {
            "kind": "smc2",
            "weights": running.native.save(),
            "data": data(running.items),
        }
    if isinstance(running, MovingFilter):
        window = [number for number in running.window if number]
        contents["data"] = data([running.items[number] for number in window])
        contents["moves"] = {name: getattr(running, name) for name in _MOVE_COUNTS}
        contents["before"] = [written(running.before[n]) for n in window if settings.lag]
    return contents | {"weights": particles.live.save()}


def _objects(running: Running) -> dict[str, Any]:
    """The options that were code."""
    settings = running.settings
    given: dict[str, Any] = settings._asdict() | (settings.moves or {})
    if isinstance(running, NestedFilter):
        given["parameters"] = running.outer.parameters
    return {name: given[name] for name, value in settings.names.items() if value is None}


def _grouped(states: Sequence[State | None]) -> list[tuple[State, dict[str, Any]]]:
    """By their form: one of them, with the rows that have it and their values."""
    groups: dict[Any, list[tuple[int, State]]] = {}
    for row, state in enumerate(states):
        if state is not None:
            key = state.form, state.done, signature(state.leaves)
            groups.setdefault(key, []).append((row, state))
    result = []
    for members in groups.values():
        columns = zip(*(state.leaves for _, state in members), strict=True)
        rows, values = [row for row, _ in members], [(np.array(c), False) for c in columns]
        result.append((members[0][1], {"rows": np.array(rows), "values": values}))
    return result


def _ungrouped(groups: list[Any], notation: Notation, count: int) -> list[State | None]:
    states: list[State | None] = [None] * count
    for group in groups:
        form, order = notation.read(group)
        for i, row in enumerate(group["rows"]):
            leaves = [group["values"][k][0][i] for k in order]
            states[row] = State(form, leaves, "returned" in group)
            if i == 0:
                _rehearse(group, form, leaves)
    return states


def _runs(groups: list[Any], notation: Notation, count: int) -> Runs:
    if "rows" in groups[0]:
        return Runs(None, [], _ungrouped(groups, notation, count))
    (group,) = groups
    form, order = notation.read(group)
    values = [group["values"][k] for k in order]
    _rehearse(group, form, [value if shared else value[0] for value, shared in values])
    return Runs(State(form, [], "returned" in group, streams=False), values, [])


def _rehearse(group: dict[str, Any], form: Form, leaves: list[Any]) -> None:
    """Makes one of the group's states, so that a flaw shows now and not at a push."""
    state = decode(form, leaves)
    if "item" in group:
        return
    place, slots = state
    require(slots is None or type(slots) is dict, "its slots are no table")
    if "replay" in group:
        require([type(part) for part in place] == [list, list], "a run has no record")
    elif "frames" in group:
        stack, (operation, arguments) = place
        waits = len(arguments) == 2 if operation == "stream" else isinstance(arguments[0], Items)
        require(stack and waits, "a run waits for nothing")


def _options(contents: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Those that may be code. The file has null for one that was, and lacks one that was unused."""
    found, saved = {}, contents["settings"]
    for name, value in given.items():
        lacking = name in saved and saved[name] is None
        if lacking and value is None:
            what = {"rejuvenate": "a kernel", "policy": "given"}.get(name, "a selector")
            raise OptionError(f"{name} was {what}, which a file cannot hold: pass it to load again")
        if value is not None and not lacking:
            raise OptionError(f"{name} would be ignored, since the file has the options")
        if lacking:
            check_option(name, value, contents["objects"][name])
        if name in saved:
            own = saved[name]
            found[name] = value if lacking else list(tuples(own)) if type(own) is list else own
    return found


def _addressed(weights: dict[str, Any]) -> dict[str, Any]:
    def each(generations: list[Any]) -> list[Any]:
        size = len(weights["log_weights"])
        require(all(0 < n <= size for n, _, _ in generations), "it has paths of other particles")
        return [
            (n, parents, [(tuples(c[0]), *c[1:]) for c in columns])
            for n, parents, columns in generations
        ]

    changed = {name: each(weights[name]) for name in ("paths", "filter")}
    return weights | changed | {"recent": list(map(each, weights["recent"]))}


def _items(contents: dict[str, Any], notation: Notation, count: int) -> list[Item]:
    require(sum(len(group["rows"]) for group in contents["data"]) == count, "it has other data")
    states = _ungrouped(contents["data"], notation, count)
    require(all(states), "it lacks some of the data")
    return [item_of(state.form, state.leaves) for state in states if state]


def restore(
    contents: dict[str, Any],
    model: Callable[..., Any],
    args: tuple[Any, ...],
    given: dict[str, Any],
    threads: int | None,
) -> Running:
    if fingerprint(model, args) != contents["model"]:
        raise ModelError(
            "the file was saved from another model: pass the same function and arguments, with "
            "the same values of the globals that it uses"
        )
    notation = Notation(Catalogue(model, args))
    saved, weights = contents["settings"], contents["weights"]
    options = _options(contents, given)
    settings = Settings(
        **{name: saved[name] for name in _PLAIN_SETTINGS},
        resampling=_core.Resampling[saved["resampling"]],
        keep=to_selector(options["keep"]),
        filtered=to_selector(options["filtered"]),
        names={name: None if saved[name] is None else options[name] for name in options},
        threads=threads,
        limits=_core.Limits(**saved["limits"]),
        policy=options.get("policy"),
        moves={name: options[name] for name in ("rejuvenate", "anchors") if name in options}
        or None,
    )
    require(type(settings.seed) is int and settings.seed >= 0, "it has no seed")
    other = "frames" if contents["from_top"] else "replay"
    require(all(other not in group for group in contents["runs"]), "its runs wait in another way")
    script = Script(model, args, contents["from_top"], tuples(contents["unseen"]))
    filters = weights["filters"] if contents["kind"] == "smc2" else [weights]
    sizes = {len(each["log_weights"]) for each in filters if each}
    fits = sizes == {settings.particles} and len(filters) == saved.get("parameter_particles", 1)
    require(fits, "it has another number of particles")
    count = settings.particles * len(filters)
    runs = _runs(contents["runs"], notation, count)
    if contents["kind"] == "smc2":
        outer = Outer(to_selector(options["parameters"]), *(saved[k] for k in _OUTER_SETTINGS))
        nested = NestedFilter(script, settings, outer)
        weights["parameters"] = [(tuples(name), v) for name, v in weights["parameters"]]
        weights["filters"] = [each and _addressed(each) for each in weights["filters"]]
        nested.resume(weights, _items(contents, notation, weights["legs"] - 1)).adopt(runs)
        return nested
    particles = Filter(script, settings).resume(_addressed(weights)).adopt(runs)
    if not settings.moves:
        return particles
    moving = MovingFilter(particles)
    window = range(max(moving.window.start, 1), moving.window.stop)
    moving.items.update(zip(window, _items(contents, notation, len(window)), strict=True))
    if settings.lag:
        before = [_runs(groups, notation, count) for groups in contents["before"]]
        moving.before.update(zip(window, before, strict=True))
    counts = {name: contents["moves"][name] for name in _MOVE_COUNTS}
    require(all(isinstance(n, int) for n in counts.values()), "its moves are not counted")
    vars(moving).update(counts)
    return moving

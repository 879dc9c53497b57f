"""A filter as the contents of a file. docs/saved_runs.md describes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._live.catalogue import Catalogue
from worldfork._live.filter import Filter, Item, Settings, item_of
from worldfork._live.fingerprint import fingerprint
from worldfork._live.graph import signature
from worldfork._live.nested import NestedFilter, Outer
from worldfork._live.notation import Notation, tuples
from worldfork._live.script import Script, State
from worldfork.errors import ModelError, OptionError
from worldfork.select import Sites, to_selector

_PLAIN_SETTINGS = ("particles", "seed", "resample_threshold", "lag", "engine")
_OUTER_SETTINGS = ("parameter_particles", "parameter_threshold", "moves", "step_size")
_LIMITS = ("sites", "graph_nodes", "fibers", "memory")


def contents_of(running: Filter | NestedFilter) -> dict[str, Any]:
    script, settings = running.script, running.settings
    catalogue = Catalogue(script.model, script.args)
    notation = Notation(catalogue)
    options = {name: getattr(settings, name) for name in _PLAIN_SETTINGS}
    options |= {"resampling": settings.resampling.name, **settings.names}
    options["limits"] = {name: getattr(settings.limits, name) for name in _LIMITS}
    contents: dict[str, Any] = {"model": fingerprint(catalogue), "settings": options}
    contents |= {"from_top": script.from_top, "engine": running.engine}
    if isinstance(running, Filter):
        runs, weights = _runs(running, notation), running.live.save()
        return {"kind": "cursor", **contents, "runs": runs, "weights": weights}
    options |= {name: getattr(running.outer, name) for name in _OUTER_SETTINGS}
    data = _grouped([State(form, leaves, False) for form, leaves, *_ in running.items])
    return {
        "kind": "smc2",
        **contents,
        "runs": _runs(running.filter, notation),
        "weights": running.native.save(),
        "data": [notation.write(state.form, "item") | group for state, group in data],
    }


def _runs(running: Filter, notation: Notation) -> list[dict[str, Any]]:
    if running.steps:
        node = running.steps.node
        groups = [(State(node.form, [], node.done), {"values": running.carried()})]
    else:
        groups = _grouped(running.states)
    waiting = "replay" if running.script.from_top else "frames"
    return [notation.write(s.form, "returned" if s.done else waiting) | g for s, g in groups]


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
    return states


def _selector(option: str, saved: Any, given: Sites | None) -> _core.Selector:
    if (saved is None) == (given is None):
        raise OptionError(
            f"{option} was a selector, which a file cannot hold: pass it to load again"
            if saved is None
            else f"{option} would be ignored, since the file has it"
        )
    if given is not None:
        return to_selector(given)
    return to_selector(saved if isinstance(saved, bool) else list(map(tuples, saved)))


def _addressed(weights: dict[str, Any]) -> dict[str, Any]:
    def each(generations: list[Any]) -> list[Any]:
        return [
            (n, parents, [(tuples(c[0]), *c[1:]) for c in columns])
            for n, parents, columns in generations
        ]

    changed = {name: each(weights[name]) for name in ("paths", "filter")}
    return weights | changed | {"recent": list(map(each, weights["recent"]))}


def _items(contents: dict[str, Any], notation: Notation) -> list[Item]:
    states = _ungrouped(contents["data"], notation, contents["weights"]["legs"] - 1)
    if not all(states):
        raise ValueError("it lacks some of the data")
    return [item_of(state.form, state.leaves) for state in states if state]


def restore(
    contents: dict[str, Any],
    model: Callable[..., Any],
    args: tuple[Any, ...],
    selectors: dict[str, Sites | None],
) -> Filter | NestedFilter:
    catalogue = Catalogue(model, args)
    if fingerprint(catalogue) != contents["model"]:
        raise ModelError(
            "the file was saved from another model: pass the same function and arguments, with "
            "the same values of the globals that it uses"
        )
    notation, saved, weights = Notation(catalogue), contents["settings"], contents["weights"]
    settings = Settings(
        **{name: saved[name] for name in _PLAIN_SETTINGS},
        resampling=_core.Resampling[saved["resampling"]],
        keep=_selector("keep", saved["keep"], selectors["keep"]),
        filtered=_selector("filtered", saved["filtered"], selectors["filtered"]),
        names={option: saved[option] for option in selectors if option in saved},
        limits=_core.Limits(**saved["limits"]),
    )
    script = Script(model, args, contents["from_top"])
    running: Filter | NestedFilter
    if contents["kind"] == "smc2":
        parameters = _selector("parameters", saved["parameters"], selectors["parameters"])
        outer = Outer(parameters, *(saved[name] for name in _OUTER_SETTINGS))
        running = NestedFilter(script, settings, outer)
        weights["parameters"] = [(tuples(name), v) for name, v in weights["parameters"]]
        weights["filters"] = [each and _addressed(each) for each in weights["filters"]]
        particles = running.resume(weights, _items(contents, notation))
    elif selectors["parameters"] is not None:
        raise OptionError("parameters would be ignored, since the file is not of smc2")
    else:
        running = particles = Filter(script, settings).resume(_addressed(weights))
    if contents["engine"] == "graph":
        (group,) = contents["runs"]
        form, order = notation.read(group)
        particles.carry(State(form, [], "returned" in group), [group["values"][k] for k in order])
    else:
        particles.states = _ungrouped(contents["runs"], notation, len(particles.live.log_weights))
    return running

"""A filter as the contents of a file. docs/online.md describes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._live.catalogue import Catalogue
from worldfork._live.filter import Filter, Settings
from worldfork._live.fingerprint import fingerprint
from worldfork._live.graph import signature
from worldfork._live.script import Script, State
from worldfork._live.state import Form, Ref
from worldfork.errors import ModelError, OptionError, UnsupportedError
from worldfork.select import Sites, to_selector

_PLAIN_SETTINGS = ("particles", "seed", "resample_threshold", "lag", "engine")
_LIMITS = ("sites", "graph_nodes", "fibers", "memory")


def contents_of(running: Filter) -> dict[str, Any]:
    script, settings = running.script, running.settings
    catalogue = Catalogue(script.model, script.args)
    names = {id(obj): name for name, obj in reversed(catalogue.with_code().items())}

    def named(part: Any) -> Any:
        if type(part) is tuple:
            return list(map(named, part))
        if type(part) is not Ref:
            return part
        if id(part.target) not in names:
            raise UnsupportedError(
                f"the model keeps a {type(part.target).__qualname__} from one push to the next, "
                "which cannot be saved: keep numbers, arrays, text, distributions, containers and "
                "plain objects"
            )
        return {"name": names[id(part.target)]}

    return {
        "kind": "cursor",
        "model": fingerprint(catalogue),
        "settings": {name: getattr(settings, name) for name in _PLAIN_SETTINGS}
        | {"resampling": settings.resampling.name, **settings.names}
        | {"limits": {name: getattr(settings.limits, name) for name in _LIMITS}},
        "from_top": script.from_top,
        "engine": "graph" if running.steps else "worlds",
        "runs": [group | {"form": named(group["form"])} for group in _groups(running)],
        "weights": running.live.save(),
    }


def _groups(running: Filter) -> list[dict[str, Any]]:
    """The particles by the form of their state. Each value is shared, or has a row for each."""
    if running.steps:
        node = running.steps.node
        return [{"form": node.form, "done": node.done, "values": running.live.values(None)}]
    groups: dict[Any, list[tuple[int, State]]] = {}
    for lane, state in enumerate(running.states):
        if state is not None:
            key = state.form, state.done, signature(state.leaves)
            groups.setdefault(key, []).append((lane, state))
    return [
        {
            "form": form,
            "done": done,
            "particles": np.array([lane for lane, _ in members]),
            "values": [
                (np.array(v), False) for v in zip(*(s.leaves for _, s in members), strict=True)
            ],
        }
        for (form, done, _), members in groups.items()
    ]


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _selector(option: str, saved: Any, given: Sites | None) -> _core.Selector:
    if (saved is None) == (given is None):
        raise OptionError(
            f"{option} was a selector, which a file cannot hold: pass it to load again"
            if saved is None
            else f"{option} would be ignored, since the file has it"
        )
    if given is not None:
        return to_selector(given)
    return to_selector(saved if isinstance(saved, bool) else list(map(_tuples, saved)))


def _addressed(generations: list[Any]) -> list[Any]:
    return [
        (n, parents, [(_tuples(c[0]), *c[1:]) for c in columns])
        for n, parents, columns in generations
    ]


def restore(
    contents: dict[str, Any],
    model: Callable[..., Any],
    args: tuple[Any, ...],
    selectors: dict[str, Sites | None],
) -> Filter:
    catalogue = Catalogue(model, args)
    if fingerprint(catalogue) != contents["model"]:
        raise ModelError(
            "the file was saved from another model: pass the same function and arguments, with "
            "the same values of the globals that it uses"
        )
    objects = catalogue.with_code()

    def form_of(part: Any) -> Any:
        if isinstance(part, dict):
            return Ref(objects[part["name"]])
        return tuple(map(form_of, part)) if isinstance(part, list) else part

    saved = contents["settings"]
    settings = Settings(
        **{name: saved[name] for name in _PLAIN_SETTINGS},
        resampling=_core.Resampling[saved["resampling"]],
        keep=_selector("keep", saved["keep"], selectors["keep"]),
        filtered=_selector("filtered", saved["filtered"], selectors["filtered"]),
        names={option: saved[option] for option in selectors},
        limits=_core.Limits(**saved["limits"]),
    )
    running = Filter(Script(model, args, contents["from_top"]), settings)
    weights = contents["weights"]
    running.live.load(
        weights
        | {name: _addressed(weights[name]) for name in ("paths", "filter")}
        | {"recent": list(map(_addressed, weights["recent"]))}
    )
    running.pushes = weights["legs"] - 1
    if contents["engine"] == "graph":
        (group,) = contents["runs"]
        running.carry(State(form_of(group["form"]), [], group["done"]), group["values"])
        return running
    running.states = [None] * settings.particles
    for group in contents["runs"]:
        form: Form = form_of(group["form"])
        for row, lane in enumerate(group["particles"]):
            running.states[lane] = State(form, [v[row] for v, _ in group["values"]], group["done"])
    return running

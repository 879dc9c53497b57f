"""The result of Markov chains as the contents of a file. docs/saving.md describes them."""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from worldfork import _core, _files, _tree
from worldfork._axes import Axis
from worldfork._live.catalogue import plain
from worldfork._live.fingerprint import fingerprint, option_digest
from worldfork._nesting import ALGORITHMS
from worldfork._warnings import warn
from worldfork.compiler import Compiled
from worldfork.errors import ModelError, UnsupportedError
from worldfork.posterior import Posterior
from worldfork.select import to_selector

_ATOMS = (type(None), bool, int, float, str, np.bool_, np.integer, np.floating)
_DTYPES = (np.bool_, np.int64, np.float64)  # by the native code of each


def digest(model: Any, args: tuple[Any, ...]) -> str:
    """What a result knows its model and data by."""
    if isinstance(model, Compiled):
        model, args = model.model, model.args
    return fingerprint(model, args)


def is_plain(option: object) -> bool:
    if type(option) is list or type(option) is tuple:
        return all(map(is_plain, option))
    return isinstance(option, _ATOMS)


@dataclass(frozen=True)
class Origin:
    """The call that gave some chains."""

    NO_STATE: ClassVar = (
        "the model has randomness without a site, such as wf.rng() or an effect, so its latents do "
        "not say where a chain stands. Draw it with wf.sample"
    )

    model: str
    options: dict[str, Any]
    objects: dict[str, str]
    """The digest of each option that was no plain value, such as a kernel."""

    @classmethod
    def of(cls, model: str, options: dict[str, Any]) -> Origin:
        values = {name: copy.copy(plain(x)) for name, x in options.items() if is_plain(x)}
        objects = sorted(options.keys() - values.keys() - {"seed"})
        return cls(model, values, {name: option_digest(options[name]) for name in objects})

    def check(self, model: str) -> None:
        if model != self.model:
            raise ModelError(
                "the chains are of another model: pass the same function and arguments, with the "
                "same values of the globals that it uses"
            )


def _encoded(value: Any) -> Any:
    if type(value) is np.ndarray or isinstance(value, np.number):
        if _files.holds(value):
            return value
    elif isinstance(value, _ATOMS):
        return value
    if type(value) is np.ndarray and value.dtype == object and value.ndim == 1:
        return {"objects": list(map(_encoded, value))}
    if type(value) is list:
        return list(map(_encoded, value))
    if type(value) is dict:
        return {"dict": [[_encoded(key), _encoded(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        fields = getattr(value, "_fields", None)
        return {"tuple": list(map(_encoded, value))} | ({"fields": fields} if fields else {})
    raise TypeError(getattr(value, "dtype", type(value).__name__))


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    if "objects" in value:
        return np.fromiter(_decoded(value["objects"]), object)
    if "dict" in value:
        return dict(_decoded(value["dict"]))
    items = _decoded(value["tuple"])
    if "fields" not in value:
        return tuple(items)
    named: Any = collections.namedtuple("Returned", value["fields"], rename=True)  # type: ignore[misc]
    return named(*items)


def _name(saved: Any) -> Any:
    return tuple(saved) if isinstance(saved, list) else saved


def _rebuilt(kind: Any, state: Any) -> Any:
    native = kind.__new__(kind)
    native.__setstate__(state)
    return native


def _sites(draws: _core.Draws) -> list[dict[str, Any]]:
    sites: list[dict[str, Any]] = []
    size, generations, _ = draws.__getstate__()
    rows = np.arange(len(draws))  # of each draw, in the generation at hand
    for parents, columns in reversed(generations):
        own = []
        for name, kind, shape, dtype, held, numbers, dense in columns:
            site = {"name": name, "kind": _core.SiteKind(kind).name}
            if dense:
                values = np.moveaxis(numbers.reshape(*shape, len(parents) or size), -1, 0)[rows]
            else:
                site["draws"] = np.flatnonzero(np.isin(rows, held))
                places = np.searchsorted(held, rows[site["draws"]])
                values = numbers.reshape(len(held), *shape)[places]
            own.append(site | {"values": values.astype(_DTYPES[dtype])})
        sites = own + sites
        rows = parents[rows].astype(int) if len(parents) else rows
    return sites


def _draws(sites: list[dict[str, Any]], size: int) -> _core.Draws:
    columns = []
    for site in sites:
        values, dense = site["values"], "draws" not in site
        held = site.get("draws", np.zeros(0))
        fits = len(values) == (size if dense else len(held)) and held.ndim == 1
        fits = fits and np.all(np.diff(held, prepend=-1, append=size) >= 1)
        _files.require(fits, "a site is of draws that the result lacks")
        kind, dtype = _core.SiteKind[site["kind"]].value, _DTYPES.index(values.dtype.type)
        numbers = (np.moveaxis(values, 0, -1) if dense else values).ravel()
        columns.append((_name(site["name"]), kind, values.shape[1:], dtype, held, numbers, dense))
    draws: _core.Draws = _rebuilt(_core.Draws, (size, [(np.zeros(0), columns)], np.ones(size)))
    return draws


def _written_axis(axis: Axis) -> dict[str, Any]:
    form = {"U": "text", "M": "times"}.get(axis.values.dtype.kind)
    values = {form: axis.values.astype(str).tolist()} if form else {"numbers": axis.values}
    return {"dim": axis.name} | values


def _axis(saved: dict[str, Any]) -> Axis:
    if "numbers" in saved:
        return Axis(saved["dim"], saved["numbers"])
    kind, text = ("M8", saved["times"]) if "times" in saved else ("U", saved["text"])
    return Axis(saved["dim"], np.array(text, kind))


def contents_of(posterior: Posterior) -> dict[str, Any]:
    origin = posterior._origin
    if origin is None or not posterior.chains:
        raise UnsupportedError(
            "save is for Markov chains that can resume, as their method returned them, and this "
            f"result of {posterior.method} is not one: pickle it, or keep its to_arviz() or "
            "to_pandas(). A live filter is saved by its cursor"
        )
    if not posterior._chain_states:
        warn(f"the file holds the draws, but its chains cannot resume: {Origin.NO_STATE}")
    returns = posterior.returns
    try:
        returns = _encoded(returns)
    except TypeError as kind:
        warn(f"the file holds no return values, since a {kind} cannot be saved")
        returns = _encoded(np.full(len(posterior), None))
    return {
        "kind": "chains",
        "method": posterior.method,
        "engine": posterior.engine,
        "model": origin.model,
        "options": _encoded(origin.options),
        "objects": origin.objects,
        "states": [state.__getstate__() for state in posterior._chain_states],
        "chains": posterior.chains,
        "draws": len(posterior) // posterior.chains,
        "sites": _sites(posterior._draws),
        "labels": [[name, list(map(_written_axis, x))] for name, x in posterior._axes.items()],
        "returns": returns,
        "stats": _encoded(posterior.stats),
        "draw_stats": posterior._draw_stats,
        "warnings": posterior._warnings,
    }


def _state(saved: dict[str, Any]) -> _core.ChainState:
    def named(pairs: list[Any]) -> list[Any]:
        return [(_name(name), value) for name, value in pairs]

    parts = {"runs": list(map(named, saved["runs"])), "tuning": named(saved["tuning"])}
    state: _core.ChainState = _rebuilt(_core.ChainState, saved | parts)
    return state


def restore(
    contents: dict[str, Any], model: Callable[..., Any] | None, args: tuple[Any, ...]
) -> Posterior:
    options, objects = dict(_decoded(contents["options"])), dict(contents["objects"])
    origin = Origin(contents["model"], options, objects)
    if model is not None:
        origin.check(digest(model, args))
    returns, stats = _decoded(contents["returns"]), dict(_decoded(contents["stats"]))
    chains, states = contents["chains"], tuple(map(_state, contents["states"]))
    size = chains * contents["draws"]
    per_draw = [*_tree.flatten(returns)[0], *(stats[name] for name in contents["draw_stats"])]
    _files.require(type(chains) is type(size) is int and min(chains, size) > 0, "it has no draws")
    _files.require(all(x.shape[0] == size for x in per_draw), "it has another number of draws")
    _files.require(len(states) in (0, chains), "it has another number of chains")
    plain_options = all(type(name) is str and is_plain(x) for name, x in options.items())
    _files.require(plain_options, "an option is no plain value")
    _files.require(contents["method"] in ALGORITHMS, "it is of no method")
    for name in options.keys() & {"keep", "parameters", "anchors"}:
        to_selector(options[name])
    draws = _draws(contents["sites"], size)
    labels = {_name(name): tuple(map(_axis, axes)) for name, axes in contents["labels"]}
    for name, axes in labels.items():
        shapes = [(extent,) for extent in draws.shape(name)]
        _files.require([axis.values.shape for axis in axes] == shapes, "its labels do not fit")
    posterior = Posterior(
        method=str(contents["method"]),
        engine=str(contents["engine"]),
        stats=stats,
        chains=chains,
        _warnings=tuple(map(str, contents["warnings"])),
        _draws=draws,
        _returns=lambda: returns,
        _log_evidence=None,
        _filtered=None,
        _draw_stats=tuple(contents["draw_stats"]),
        _keep=options.get("keep", "keep" not in objects),  # a selector may have dropped any site
        _axes=labels,
        _chain_states=states,
        _origin=origin,
    )
    posterior._heading()  # which fails unless its statistics are numbers
    return posterior

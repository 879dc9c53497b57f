"""The option `resume`, which every method that runs Markov chains takes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, ParamSpec

from worldfork._chain_files import Origin, digest, is_plain
from worldfork._live.fingerprint import check_option
from worldfork.errors import OptionError, UnsupportedError
from worldfork.posterior import Posterior

_P = ParamSpec("_P")
_OF_ONE_CALL = frozenset({"resume", "init", "threads", "executor", "progress", "limits", "budget"})
_OF_SITES = frozenset({"keep", "parameters", "anchors"})
_CHANGEABLE = frozenset({"draws", "thin", "keep"})


def resumable(method: Callable[_P, Posterior]) -> Callable[_P, Posterior]:
    """Gives a result its origin, and a call with `resume` the options of that origin."""

    @functools.wraps(method)
    def run(*args: _P.args, **options: _P.kwargs) -> Posterior:
        if not args or not callable(args[0]):
            return method(*args, **options)
        model = digest(args[0], args[1:])
        for name in _OF_SITES & options.keys():
            options[name] = _listed(options[name])
        if (earlier := options.get("resume")) is not None:
            options.update(_inherited(method.__name__, model, earlier, options))
        given = {k: v for k, v in options.items() if k not in _OF_ONE_CALL and v is not None}
        origin = Origin.of(model, given)
        posterior = replace(method(*args, **options), _origin=origin)
        return posterior._labelled_as(earlier) if isinstance(earlier, Posterior) else posterior

    return run


def _listed(sites: Any) -> Any:
    """Any collection of names as a list, which a file can hold."""
    if isinstance(sites, str | tuple) or not isinstance(sites, Iterable):
        return sites
    return sorted(sites, key=repr) if isinstance(sites, set | frozenset) else list(sites)


def _inherited(method: str, model: str, earlier: object, given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(earlier, Posterior):
        raise OptionError(f"resume takes a result of {method} or of wf.load, not {earlier!r}")
    origin = earlier._origin
    if earlier.method != method or origin is None or not earlier.chains:
        what = earlier.method if earlier.method != method else "resample"
        raise OptionError(f"{method} resumes its own chains, not a result of {what}")
    origin.check(model)
    if not earlier._chain_states:
        raise UnsupportedError(f"these chains cannot resume: {Origin.NO_STATE}")
    for name, known in origin.objects.items():
        if given.get(name) is None:
            raise OptionError(f"{name} is an object, which a result does not hold: pass it again")
        if name not in _CHANGEABLE and name != "world":  # a world changes as it is used
            check_option(name, given[name], known)
    for name, value in given.items():
        if value is None or name in _OF_ONE_CALL or name in _CHANGEABLE or name in origin.objects:
            continue
        if (name, value) in (
            ("engine", "auto"),
            ("engine", earlier.engine),
            ("chains", earlier.chains),
        ):
            continue
        if not is_plain(value) or origin.options.get(name) != value:
            had = f"{name}={origin.options[name]!r}" if name in origin.options else "its default"
            raise OptionError(f"{name} cannot change when chains resume: they ran with {had}")
    kept = {name: value for name, value in origin.options.items() if given.get(name) is None}
    return kept | {"engine": "auto" if earlier.engine == "steps" else earlier.engine}

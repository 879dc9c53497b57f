"""Particle filters that go on as data arrive."""

from __future__ import annotations

import os
import secrets
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np

from worldfork import _core, _files, _tree
from worldfork._handle import Handle
from worldfork._inference import Inference, Options
from worldfork._live import snapshot
from worldfork._live.filter import Filter, Settings
from worldfork._live.moves import MovingFilter
from worldfork._live.nested import NestedFilter, Outer
from worldfork._live.turn import UNKNOWN
from worldfork._options import Seed, choice, count, native_seed, number
from worldfork._warnings import warn
from worldfork.compiler import Compiled, _check_request
from worldfork.errors import (
    InferenceWarning,
    NumericalError,
    OptionError,
    StateError,
    ZeroWeightError,
)
from worldfork.particles import MoveOptions, ResamplingOptions, _policy, _set_moves
from worldfork.posterior import Posterior
from worldfork.savepoint import Policy
from worldfork.select import Sites, is_name, to_selector

_BAD_VALUE = (ValueError, TypeError, KeyError, ZeroWeightError)  # with DataError and NumericalError
_PUSHES_TO_WARN = 100
_OPTIONS = {"particles", "resample_threshold", "resampling", "keep", "lag"}
_OPTIONS |= {"seed", "threads", "progress", "engine", "limits"}
_FILTER_OPTIONS = {"filtered", "policy", "rejuvenate", "anchors"}
_UNDRAWN = (
    "In a forecast only what is given to wf.observe is drawn: to use a transformed datum later, "
    "put it in a variable and observe that, as in `z = np.log(y)`"
)


class Cursor(Handle[snapshot.Running]):
    """A running filter, as it stands after some pushes. `online`, `smc2` and `load` make one.

    A push consumes the cursor and returns the next. Any use of a consumed or closed cursor, or of
    one that another call is using, raises a `StateError` and changes nothing.
    """

    __slots__ = ()
    _NAME = "cursor"

    def push(self, value: Any) -> Cursor:
        """Give the model its next value, and run it until it waits again or ends.

        A value that cannot be used, or that no particle finds possible, is refused, and this cursor
        stays usable. After any other error it can still be read and saved, but not pushed.
        """
        with self._using(to_go_on=True) as running:
            if running.done:
                raise StateError("the model has ended, and takes no more values")
            running.script.check_codes(value)
            try:
                running.push(value)
            except _BAD_VALUE:
                raise
            except Exception as error:
                self._disable(error)
                raise
            successor = self._next()
        if running.pushes == _PUSHES_TO_WARN:
            messages = _unreached(running)
            if running.script.from_top:
                messages.append(
                    "each push runs the model from the top, in time and memory that grow with the "
                    f"number of pushes, because {running.script.from_top}"
                )
            with warnings.catch_warnings(action="default"):  # raising would lose the successor
                for message in messages:
                    warnings.warn(message, InferenceWarning, stacklevel=2)
        return successor

    def fork(self, *, seed: Seed = None) -> Cursor:
        """An independent copy, with random numbers of its own. This cursor stays usable."""
        with self._using(to_go_on=True) as running:
            return Cursor(running.fork(native_seed(seed)))

    def forecast(self, steps: int | Iterable[Any], *, seed: Seed = None) -> Posterior:
        """The sites of the next pushes, observations included, given the data so far.

        `steps` is their number. If items hold covariates, it is a list of the items instead, with
        None in place of each value to forecast. This cursor stays usable.
        """
        if isinstance(steps, Iterable):
            items = list(map(_with_unknowns, steps))
        else:
            items = [UNKNOWN] * count("steps", steps)
        with self._using(to_go_on=True) as running:
            if running.done:
                raise StateError("the model has ended, so there is nothing to forecast")
            future = running.future(native_seed(seed))
        for item in items:
            if not future.done:
                try:
                    future.push(item)
                except NumericalError as error:
                    if "nan" not in str(error):
                        raise
                    raise NumericalError(f"{error}. {_UNDRAWN}") from None
        return future.posterior()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the filter to a file, from which `load` goes on exactly as this cursor would.

        An earlier file at `path` is replaced only once the new one is whole.
        """
        with self._using() as running:
            _files.write(path, snapshot.contents_of(running))

    @property
    def posterior(self) -> Posterior:
        """The particles, given the data so far. They have return values once it is `done`."""
        with self._using() as running:
            posterior, messages = running.posterior(), _unreached(running)
        for message in messages:
            warn(message)
        return replace(posterior, _warnings=(*posterior._warnings, *messages))

    @property
    def log_evidence(self) -> float:
        """The estimate of the log probability of the data so far."""
        with self._using() as running:
            return running.log_evidence

    @property
    def done(self) -> bool:
        """Whether the model has returned."""
        with self._using() as running:
            return running.done

    @property
    def pushes(self) -> int:
        """How many values have been pushed."""
        with self._using() as running:
            return running.pushes

    @property
    def engine(self) -> Literal["graph", "worlds"]:
        """Where the last push ran."""
        with self._using() as running:
            return running.engine

    def __repr__(self) -> str:
        try:
            return f"<cursor after {self.pushes:,} pushes, on the {self.engine} engine>"
        except StateError as error:
            return f"<{error}>"


def _unreached(running: snapshot.Running) -> list[str]:
    """A later push may yet reach these names, so they are no error."""
    if not running.script.unseen or not (running.pushes or running.done):
        return []
    return [
        f"{option} names {name!r}, but no run has reached a site of that name"
        for name, option in running.settings.mentions().items()
        if name in running.script.unseen
    ]


def _with_unknowns(item: Any) -> Any:
    """A lone missing value is one that `stream` can draw."""
    leaves, structure = _tree.flatten(item, is_leaf=lambda x: x is None)
    missing = [x is None or (isinstance(x, float) and np.isnan(x)) for x in leaves]
    blank = UNKNOWN if sum(missing) == 1 else np.nan
    return _tree.unflatten(
        structure, [blank if m else x for x, m in zip(leaves, missing, strict=True)]
    )


def listed(sites: Sites | None, default: bool) -> Any:
    """A selector, or else a truth value or a list of names, which a file can hold."""
    if is_name(sites):
        return [sites]
    return list(sites) if isinstance(sites, Iterable) else default if sites is None else sites


class OnlineOptions(Options, ResamplingOptions, MoveOptions, total=False):
    """The options of `online`."""

    particles: int
    filtered: Sites
    policy: Policy


def online(model: Callable[..., Any], /, *args: Any, **options: Unpack[OnlineOptions]) -> Cursor:
    """Starts a particle filter on `model(*args)`, and runs it until it first waits for data.

    The model waits at each `stream` site, and at each item of an argument made by `feed()`.

    Args:
        model: A function.
        *args: Its arguments, which it must not change.

    Keyword Args:
        particles: How many runs to keep going; 1,000 by default.
        resample_threshold: Resample when the effective sample size falls below this share.
        resampling: The resampling scheme.
        keep: The sites that the posterior holds. With `()`, memory does not grow.
        filtered: The sites to summarise at each push, given the data so far; True is all.
        lag: Keep only the sites of this many last pushes, and those that do not recur, such as
            parameters. Memory then does not grow.
        rejuvenate: As for `smc`: a kernel or a number of steps, which move each particle after a
            resampling. With a `lag`, only the latents of those pushes move.
        anchors: The latents that may move; all by default.
        policy: A `savepoint.Policy` of constraints, interventions and proposals.
        seed: Whatever `numpy.random.default_rng` takes.
        threads: An upper limit. It never changes the result.
        progress: None or False: a stream has no length to show progress in.
        engine: "graph", "worlds", or by default the graph for as long as each push can be recorded.
        limits: Bounds on memory, and on the sites of one push.
    """
    if isinstance(model, Compiled) and not args:
        args, model = model.args, model.model
    settings = _settings("online", model, args, options, _FILTER_OPTIONS)
    running = Filter.start(model, args, _with_policy_or_moves(settings, options))
    return Cursor(MovingFilter(running) if running.settings.moves else running)


def _with_policy_or_moves(settings: Settings, options: Mapping[str, Any]) -> Settings:
    moves = {
        name: options[name] for name in ("rejuvenate", "anchors") if options.get(name) is not None
    }
    if "anchors" in moves:
        moves["anchors"] = listed(moves["anchors"], True)
    if not _set_moves(_core.SmcOptions(), moves):
        if "anchors" in moves:
            raise OptionError("anchors would be ignored without rejuvenate")
        moves = {}
    settings.names.update(
        {
            k: None if callable(v) or isinstance(v, _core.Kernel | _core.Selector) else v
            for k, v in moves.items()
        }
    )
    if (policy := options.get("policy")) is not None:
        if _policy(policy, None)._has_kernel or moves:
            raise OptionError("on a stream, a policy goes with no kernel and no rejuvenate")
        settings.names["policy"] = None
    return settings._replace(policy=policy, moves=moves or None)


def online_smc2(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    outer: Outer,
    parameters: Sites,
    options: Mapping[str, Any],
) -> Cursor:
    """`parameters` are as they were given, and `options` those of the filters."""
    if isinstance(model, Compiled) and not args:
        args, model = model.args, model.model
    settings = _settings("smc2", model, args, options, set())
    settings.names["parameters"] = None if isinstance(parameters, _core.Selector) else parameters
    return Cursor(NestedFilter.start(model, args, settings, outer))


def _settings(
    method: str,
    model: Callable[..., Any],
    args: tuple[Any, ...],
    options: Mapping[str, Any],
    own: set[str],
) -> Settings:
    for name in options.keys() - _OPTIONS - own:
        raise OptionError(
            f"{method} has no option {name!r} on a stream; "
            "keywords for the model go through functools.partial"
        )
    if options.get("progress"):
        raise OptionError("progress would be ignored, since a stream has no length")
    sites = {"keep": listed(options.get("keep"), True)}
    sites["filtered"] = listed(options.get("filtered"), False)
    run = Inference(method, model, args, {**options, **sites}, OnlineOptions)
    _check_request(model, args, run.engine)
    defaults, lag = _core.SmcOptions(), options.get("lag")
    threshold = options.get("resample_threshold", defaults.resample_threshold)
    return Settings(
        particles=count("particles", options.get("particles", defaults.particles)),
        seed=secrets.randbits(64) if run.seed is None else run.seed,
        resample_threshold=number("resample_threshold", threshold),
        resampling=choice("resampling", options.get("resampling", "systematic"), _core.Resampling),
        keep=to_selector(sites["keep"]),
        filtered=to_selector(sites["filtered"]),
        names={k: None if isinstance(v, _core.Selector) else v for k, v in sites.items()},
        lag=0 if lag is None else count("lag", lag),
        engine=run.engine,
        limits=run.limits,
        threads=run.threads,
    )

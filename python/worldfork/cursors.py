"""Particle filters that go on as data arrive."""

from __future__ import annotations

import os
import secrets
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from worldfork import _core, _files, _tree
from worldfork._handle import Handle
from worldfork._live import snapshot
from worldfork._live.filter import Filter, Settings
from worldfork._live.turn import UNKNOWN
from worldfork._options import Engine, Seed, choice, count, native_seed, number
from worldfork._progress import Progress
from worldfork.compiler import Compiled, _check_request
from worldfork.errors import InferenceWarning, OptionError, StateError, ZeroWeightError
from worldfork.particles import Resampling
from worldfork.posterior import Posterior
from worldfork.select import Sites, is_name, to_selector

_BAD_VALUE = (ValueError, TypeError, KeyError, ZeroWeightError)  # with DataError and NumericalError
_PUSHES_TO_WARN = 100


class Cursor(Handle[Filter]):
    """A running filter, as it stands after some pushes. `online` and `load` make one.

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
            try:
                running.push(value)
            except _BAD_VALUE:
                raise
            except Exception as error:
                self._disable(error)
                raise
            successor = self._next()
        if running.pushes == _PUSHES_TO_WARN and running.script.from_top:
            message = (
                "each push runs the model from the top, in time and memory that grow with the "
                f"number of pushes, because {running.script.from_top}"
            )
            with warnings.catch_warnings(action="default"):  # raising would lose the successor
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
            future = running.fork(native_seed(seed), forecast=True)
        for item in items:
            if not future.done:
                future.push(item)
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
            return running.posterior()

    @property
    def log_evidence(self) -> float:
        """The estimate of the log probability of the data so far."""
        with self._using() as running:
            return running.live.log_evidence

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
            return "graph" if running.steps else "worlds"

    def __repr__(self) -> str:
        try:
            return f"<cursor after {self.pushes:,} pushes, on the {self.engine} engine>"
        except StateError as error:
            return f"<{error}>"


def _with_unknowns(item: Any) -> Any:
    """One missing value stands for the draw; of several, none can tell which draw is its own."""
    leaves, structure = _tree.flatten(item, is_leaf=lambda x: x is None)
    missing = [x is None or (isinstance(x, float) and np.isnan(x)) for x in leaves]
    blank = UNKNOWN if sum(missing) == 1 else np.nan
    return _tree.unflatten(
        structure, [blank if m else x for x, m in zip(leaves, missing, strict=True)]
    )


def _listed(sites: Sites | None, default: bool) -> Any:
    if is_name(sites):
        return [sites]
    return list(sites) if isinstance(sites, Iterable) else default if sites is None else sites


def online(
    model: Callable[..., Any],
    /,
    *args: Any,
    particles: int = _core.SmcOptions().particles,
    resample_threshold: float = _core.SmcOptions().resample_threshold,
    resampling: Resampling = "systematic",
    keep: Sites = True,
    filtered: Sites = False,
    lag: int | None = None,
    seed: Seed = None,
    threads: int | None = None,
    progress: Progress = None,
    engine: Engine = "auto",
    limits: _core.Limits | None = None,
) -> Cursor:
    """Starts a particle filter on `model(*args)`, and runs it until it first waits for data.

    The model waits at each `stream` site, and at each item of an argument made by `feed()`.

    Args:
        model: A function.
        *args: Its arguments, which it must not change.
        particles: How many runs to keep going.
        resample_threshold: Resample when the effective sample size falls below this share.
        resampling: The resampling scheme.
        keep: The sites that the posterior holds. With `()`, memory does not grow.
        filtered: The sites to summarise at each push, given the data so far; True is all.
        lag: Keep only the sites of this many last pushes, and those that do not recur, such as
            parameters. Memory then does not grow.
        seed: Whatever `numpy.random.default_rng` takes.
        threads: An upper limit. A filter uses one.
        progress: None or False: a stream has no length to show progress in.
        engine: "graph", "worlds", or by default the graph for as long as each push can be recorded.
        limits: Bounds on memory, and on the sites of one push.
    """
    if isinstance(model, Compiled) and not args:
        args, model = model.args, model.model
    _check_request(model, args, engine)
    if threads is not None:
        count("threads", threads)
    if progress:
        raise OptionError("progress would be ignored, since a stream has no length")
    chosen = native_seed(seed)
    sites = {"keep": _listed(keep, True), "filtered": _listed(filtered, False)}
    settings = Settings(
        particles=count("particles", particles),
        seed=secrets.randbits(64) if chosen is None else chosen,
        resample_threshold=number("resample_threshold", resample_threshold),
        resampling=choice("resampling", resampling, _core.Resampling),
        keep=to_selector(sites["keep"]),
        filtered=to_selector(sites["filtered"]),
        names={k: None if isinstance(v, _core.Selector) else v for k, v in sites.items()},
        lag=0 if lag is None else count("lag", lag),
        engine=engine,
        limits=limits or _core.Limits(),
    )
    if settings.resample_threshold == 0 and resampling != "systematic":
        raise OptionError("resampling would be ignored, since resample_threshold is 0")
    return Cursor(Filter.start(model, args, settings))

"""Savepoints, handlers and policies, for those who write an inference algorithm.

A site publishes a savepoint: the rest of the run. A handler resumes it, forks it, copies it,
abandons it, or keeps it for later. A policy decides sites without stopping.
"""

from __future__ import annotations

import functools
import math
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._checks.guard import Guard
from worldfork._core import Entry, Handlers, Limits, Outcome, Savepoint, Site, Trace
from worldfork.errors import Abandoned, InferenceWarning, OptionError, StateError, ZeroWeightError

__all__ = [
    "Abandoned",
    "Entry",
    "Handlers",
    "Kernel",
    "Outcome",
    "Policy",
    "Savepoint",
    "Session",
    "Site",
    "Trace",
    "handle",
    "simulate",
]

Kernel = Callable[[Site, Trace, "np.random.Generator"], tuple[Any, float] | None]
"""Gives a latent's value and its log p - log q, or None to leave the site to its distribution."""


class Policy(_core.Policy):
    """How sites get their values, and what they add to the weight.

    Each mapping is keyed by names or selectors. The first option that covers a site decides it:

    - `intervene`: take the value, with density one.
    - `predict`: a name or selector of observations to draw afresh, adding no weight.
    - `constrain`: take the value, and add its log density.
    - `propose`: draw from the distribution, and add log p - log q.
    - `symmetric`: draw from the distribution, and add nothing.
    - `keep`: take the old value, scored again, and add nothing.
    - `initial`: take the value as a chain's start, and add nothing.
    - `kernel`: call `kernel(site, trace, rng)` at each remaining latent.

    Observations and factors heed only the first two, and their log density is multiplied by
    `temperature`.
    """

    def __init__(
        self,
        *,
        intervene: Mapping[Any, Any] | None = None,
        predict: object = None,
        constrain: Mapping[Any, Any] | None = None,
        propose: Mapping[Any, Any] | None = None,
        symmetric: Mapping[Any, Any] | None = None,
        keep: Mapping[Any, Any] | None = None,
        initial: Mapping[Any, Any] | None = None,
        kernel: Kernel | None = None,
        temperature: float = 1.0,
    ) -> None:
        if not 0 <= temperature < math.inf:
            raise OptionError(f"temperature must be finite and not negative, not {temperature}")
        if kernel is not None and not callable(kernel):
            raise OptionError(f"kernel must be a function of (site, trace, rng), not {kernel!r}")
        super().__init__(kernel, temperature)
        self._has_kernel = kernel is not None
        made: dict[str, Any] = {"intervene": intervene, "predict": predict, "constrain": constrain}
        made |= {"propose": propose, "symmetric": symmetric, "keep": keep, "initial": initial}
        self._recipe = functools.partial(Policy, kernel=kernel, temperature=temperature, **made), ()
        for action, rules, is_symmetric in (
            (_core.Action.intervene, intervene, False),
            (_core.Action.predict, None if predict is None else {predict: None}, False),
            (_core.Action.constrain, constrain, False),
            (_core.Action.propose, propose, False),
            (_core.Action.propose, symmetric, True),
            (_core.Action.keep, keep, False),
            (_core.Action.initial, initial, False),
        ):
            for where, given in (rules or {}).items():
                _core.add_rule(self, where, action, given, is_symmetric)


class Session:
    """Owns the worlds of `model(*args)`. Use it in a `with` block, on one thread.

    Closing abandons every run that has not ended. An error in `run` closes it too.
    """

    def __init__(
        self, model: Callable[..., Any], *args: Any, seed: Any = None, limits: Limits | None = None
    ) -> None:
        self._guard = Guard(model, args)
        self._native: _core.Session | None = _core.Session(model, args, seed, limits or Limits())
        self._thread = threading.get_ident()
        self._warned = 0

    def start(self, handlers: Handlers | None = None) -> None:
        """Add a run from the top of the model. It begins in `run`."""
        self._open().start(handlers or Handlers())

    def run(self) -> list[Outcome]:
        """Go on with every started or resumed run until none is left; return those that ended.

        Savepoints that handlers keep stay pending. A run whose weight falls to zero is abandoned.
        """
        native = self._open()
        try:
            with self._watch():
                outcomes = native.run()
        except BaseException:
            self.close()
            raise
        for message in native.warnings[self._warned :]:
            self._warned += 1
            warnings.warn(message, InferenceWarning, stacklevel=2)
        return outcomes

    @property
    def live(self) -> int:
        """How many runs have not ended."""
        return 0 if self._native is None else self._native.live

    def close(self) -> None:
        """Abandon every run, and check the model's arguments. It may be called again."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._native is not None:
            with self._watch():
                self._open().close()
                self._native = None  # the collector cannot see the model through it

    def _watch(self) -> Guard:
        """Between steps the arguments are the caller's to change."""
        if not self._guard.intact():
            self._guard = Guard(self._guard.model, self._guard.args)
        return self._guard

    def _open(self) -> _core.Session:
        if self._native is None:
            raise StateError("the session is closed")
        if threading.get_ident() != self._thread:
            raise StateError("a session runs and closes only on the thread that made it")
        return self._native


def handle(
    model: Callable[..., Any],
    *args: Any,
    handlers: Handlers,
    seed: Any = None,
    limits: Limits | None = None,
) -> list[Outcome]:
    """Run `model(*args)` once under `handlers`, and return the outcomes of it and its forks.

    Savepoints that are still pending then are abandoned.
    """
    with Session(model, *args, seed=seed, limits=limits) as session:
        session.start(handlers)
        return session.run()


def simulate(
    model: Callable[..., Any],
    *args: Any,
    policy: Policy | None = None,
    seed: Any = None,
    limits: Limits | None = None,
) -> Outcome:
    """Run `model(*args)` once under `policy`, and return its value, trace and weight.

    A name in the policy that the run never reaches is an error.
    """
    outcomes = handle(model, *args, handlers=Handlers(policy), seed=seed, limits=limits)
    if not outcomes:
        raise ZeroWeightError("the run has zero weight")
    if policy is not None:
        _core.check_reached(policy, outcomes[0].trace)
    return outcomes[0]

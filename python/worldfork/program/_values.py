"""Populations of Python values. No stored value is ever changed, so every version stays usable."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import math
import numbers
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import numpy as np

from worldfork import _core, _returns
from worldfork._options import check_function
from worldfork._weights import Floats
from worldfork.dist import Distribution
from worldfork.dist._convert import to_law
from worldfork.errors import ModelError, NumericalError, OptionError
from worldfork.posterior import Posterior
from worldfork.program._ledger import Ledger
from worldfork.program._population import Indices, Population
from worldfork.program._targets import Leap, Move, Target, real

if TYPE_CHECKING:
    from worldfork.program._run import Context

T = TypeVar("T")
Copy: TypeAlias = Callable[[Any], Any]
Proposal: TypeAlias = Distribution | Callable[[np.random.Generator], tuple[Any, float]]

_ATOMS = (float, int, str, bytes, type(None), np.bool_, enum.Enum, range, numbers.Number)
_POLL = 0.05  # seconds


def _unchangeable(value: T) -> T:
    """Serves as the copy function where none is given."""
    if isinstance(value, _ATOMS):
        return value
    parts: Iterable[Any]
    if isinstance(value, tuple | frozenset):
        parts = value
    elif dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        raise OptionError(
            f"a particle holds a {type(value).__name__}, which can change while others share it: "
            "give initialise a copy function, such as copy=copy.deepcopy"
        )
    for part in parts:
        _unchangeable(part)
    return value


class Values(Population[Target]):
    """A population of Python values. It stays usable until the program ends."""

    _values: list[Any]
    _log_densities: Floats

    def __init__(self, context: Context, rng: np.random.Generator, copy: Copy | None) -> None:
        if copy is not None:
            check_function("copy", copy)
        self._context, self._rng, self._copy = context, rng, copy or _unchangeable

    @property
    def values(self) -> list[Any]:
        """A copy of each particle, in the order of `weights`."""
        return [self._copy(value) for value in self._values]

    def _initialised(self, target: Target, proposal: Proposal | None, size: int) -> Self:
        if proposal is None:
            raise OptionError(
                "values need a proposal: a distribution, or a function of a generator that "
                "returns a value and its log density"
            )
        draw = proposal if callable(proposal) else _sampler(to_law(proposal))
        draws = [self._checked(draw(self._rng)) for _ in self._paced(range(size))]
        values, log_proposals = [x for x, _ in draws], np.array([q for _, q in draws])
        log_densities = self._score(target, values)
        ledger = Ledger.of(size).reweighted(log_densities - log_proposals, "initialise")
        ledger = ledger.assuming(
            "the proposal reaches everywhere that the first target is positive"
        )
        return self._holding(values, log_densities)._record("initialise", target, ledger)

    def _checked(self, drawn: object) -> tuple[Any, float]:
        if not (isinstance(drawn, tuple) and len(drawn) == 2):
            raise OptionError(
                f"the proposal must return a value and its log density, not {drawn!r}"
            )
        return self._copy(drawn[0]), _finite("the proposal's log density", drawn[1])

    def _holding(self, values: list[Any], log_densities: Floats) -> Self:
        other = type(self)(self._context, self._rng, self._copy)
        other._values, other._log_densities = values, log_densities
        return other

    def _paced(self, items: Iterable[T]) -> Iterator[T]:
        """Lets a cancellation through."""
        due = time.monotonic() + _POLL
        for item in items:
            yield item
            if time.monotonic() > due:
                self._context._inference.tick.repeat()
                due = time.monotonic() + _POLL

    def _score(self, target: Target, values: list[Any]) -> Floats:
        return np.array([target.log_density(self._copy(x)) for x in self._paced(values)])

    def _working(self) -> contextlib.AbstractContextManager[object]:
        self._context._check_open()
        return contextlib.nullcontext()

    def _resolve(self, target: object) -> Target:
        if not isinstance(target, Target):
            raise OptionError(f"values need a wf.program.Target, not {target!r}")
        return target

    def _frozen(self, kernel: object) -> Move:
        if not isinstance(kernel, Move):
            raise OptionError(
                f"values move by target.kernel(step) or target.metropolis(propose), not {kernel!r}"
            )
        return kernel

    def _assumptions(self, move: Move | None = None) -> tuple[str, ...]:
        if move is None:
            return ("each derived target is zero wherever the one before it is",)
        claim = "is symmetric" if move._corrected else "leaves its target invariant"
        return (f"{move.name} {claim}, and treats every particle alike",)

    def _advanced(self, target: Target) -> tuple[Self, Floats]:
        if not target._descends_from(self._target):
            raise OptionError(
                f"{target.name} is not derived from the population's target, {self._target.name}: "
                "make it with population.target.derive, or transport to it"
            )
        log_densities = self._score(target, self._values)
        outside = self._log_densities == -np.inf
        for i in np.flatnonzero(outside & (log_densities > -np.inf)):
            raise ModelError(
                f"{target.name} is positive at {self._values[i]!r}, where {self._target.name} is "
                "zero, so advancing would miss that mass: transport to it"
            )
        log_ratios = log_densities - np.where(outside, 0.0, self._log_densities)
        return self._holding(self._values, log_densities), log_ratios

    def _selected(self, ancestors: Indices) -> Self:
        return self._holding([self._values[i] for i in ancestors], self._log_densities[ancestors])

    def _moved(self, move: Move, steps: int) -> tuple[Self, float | None]:
        values, log_densities = list(self._values), self._log_densities.copy()
        alive, accepted = np.flatnonzero(self._ledger.alive).tolist(), 0
        for i in self._paced(i for i in alive for _ in range(steps)):
            value = self._copy(move._kernel(self._copy(values[i]), self._rng))
            log_density = self._target.log_density(self._copy(value))
            if move._corrected:
                if log_density - log_densities[i] <= -self._rng.standard_exponential():
                    continue
            elif log_density == -math.inf:
                raise ModelError(
                    f"the kernel {move.name} is not invariant: it led from {values[i]!r} to "
                    f"{value!r}, where {self._target.name} is zero"
                )
            values[i], log_densities[i] = value, log_density
            accepted += 1
        acceptance = accepted / (len(alive) * steps) if move._corrected else None
        return self._holding(values, log_densities), acceptance

    def _transported(self, kernel: Any, target: Target) -> tuple[Self, Floats]:
        name = check_function("the kernel of a transport of values", kernel)
        values, log_terms = [], []
        for value in self._paced(self._values):
            leap = kernel(self._copy(value), self._rng)
            if not isinstance(leap, Leap):
                raise OptionError(
                    f"the transport {name} must return a wf.program.Leap, not {leap!r}"
                )
            values.append(self._copy(leap.value))
            log_terms.append(
                real(f"the log_backward of {name}", leap.log_backward)
                + _finite(f"the log_jacobian of {name}", leap.log_jacobian)
                - _finite(f"the log_forward of {name}", leap.log_forward)
            )
        log_densities = self._score(target, values)
        return self._holding(values, log_densities), log_densities - self._log_densities + log_terms

    def _forked(self, rng: np.random.Generator) -> Self:
        twin = self._holding(self._values, self._log_densities)
        twin._rng = rng
        return twin

    def _posterior(self, kept: Indices, weights: Floats) -> Posterior:
        returns = _returns.stack([self._copy(self._values[i]) for i in kept])
        return Posterior(
            method="program",
            engine="values",
            stats={},
            chains=0,
            _warnings=(),
            _draws=_core.Draws.of("log_density", self._log_densities[kept], weights),
            _returns=lambda: returns,
            _log_evidence=None,
            _filtered=None,
            _draw_stats=(),
        )


def _sampler(law: _core.Law) -> Callable[[np.random.Generator], tuple[Any, float]]:
    def draw(rng: np.random.Generator) -> tuple[Any, float]:
        value = law.sample(int(rng.integers(2**63)), None)
        return value, np.asarray(law.log_prob(value)).sum()

    return draw


def _finite(what: str, value: object) -> float:
    if not math.isfinite(result := real(what, value)):
        raise NumericalError(f"{what} must be finite, not {result}")
    return result

"""Targets, which have identities, and the kernels that belong to them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from worldfork import _core
from worldfork._options import check_function, number
from worldfork.errors import NumericalError, OptionError


def real(what: str, value: object) -> float:
    """A number, which may be an array of no axes, as `np.where` gives."""
    return number(what, value[()] if isinstance(value, np.ndarray) else value)


class Leap(NamedTuple):
    """Where a transport takes a value x: it draws u from K, and maps (x, u) to (x′, u′)."""

    value: Any
    """x′, which may have another dimension."""
    log_forward: float
    """log K(u | x); 0 if nothing is drawn."""
    log_backward: float
    """log L(u′ | x′); 0 if nothing is left over."""
    log_jacobian: float
    """Of the continuous part of the map: 0 if it only rearranges values."""


class Target:
    """An unnormalised density over Python values, given as `log_density(value)`.

    Two targets are the same only if they are one object. `name` is for messages and histories.
    """

    def __init__(self, log_density: Callable[[Any], float], name: str | None = None) -> None:
        own_name = check_function("log_density", log_density)
        self.name = name or own_name
        self._function = log_density
        self._parent: Target | None = None

    def log_density(self, value: Any) -> float:
        """The log density of a value: finite, or -inf outside the support."""
        result = real(f"the log density of {self.name}", self._function(value))
        if not result < math.inf:
            raise NumericalError(f"the log density of {self.name} is {result} at {value!r}")
        return result

    def derive(self, log_density: Callable[[Any], float], name: str | None = None) -> Target:
        """A target to advance to from this one. It must be zero wherever this one is."""
        child = Target(log_density, name)
        child._parent = self
        return child

    def kernel(self, step: Callable[[Any, np.random.Generator], Any]) -> Move:
        """Declares that `step(value, rng)`, which gives the next value, leaves this invariant."""
        return Move(self, check_function("step", step), step)

    def metropolis(self, propose: Callable[[Any, np.random.Generator], Any]) -> Move:
        """A Metropolis kernel, for a symmetric proposal `propose(value, rng)` of a new value."""
        return Move(self, check_function("propose", propose), propose, _corrected=True)

    def _descends_from(self, other: Target) -> bool:
        target: Target | None = self
        while target is not None and target is not other:
            target = target._parent
        return target is other

    def __repr__(self) -> str:
        return f"<target {self.name}>"


@dataclass(frozen=True, eq=False)
class Source:
    model: Callable[..., Any]
    args: tuple[Any, ...]


class Tempered:
    """The prior of `model(*args)` times its likelihood to the power `beta`, over complete runs.

    Targets are the same if `at` leads from one to the other and their powers are equal.
    """

    def __init__(self, model: Callable[..., Any], /, *args: Any, beta: float = 0.0) -> None:
        self._source, self._beta = Source(model, args), _power(beta)

    @property
    def beta(self) -> float:
        """The power, from 0 to 1."""
        return self._beta

    @property
    def name(self) -> str:
        """The model's name and the power."""
        return f"{getattr(self._source.model, '__name__', 'model')} at β = {self.beta:.6g}"

    def at(self, beta: float) -> Tempered:
        """The same model at another power."""
        other = copy.copy(self)
        other._beta = _power(beta)
        return other

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Tempered)
            and other._source is self._source
            and other.beta == self.beta
        )

    def __hash__(self) -> int:
        return hash((self._source, self.beta))

    def __repr__(self) -> str:
        return f"<target {self.name}>"


def _power(beta: float) -> float:
    if not 0 <= (power := number("beta", beta)) <= 1:
        raise OptionError(f"beta must be from 0 to 1, not {beta!r}")
    return power


@dataclass(frozen=True, eq=False)
class Move:
    """A frozen kernel for one target: see `Target.kernel`, `metropolis` and `Traces.tune`."""

    target: Target | Tempered
    name: str
    _kernel: Any = field(repr=False)
    _corrected: bool = field(default=False, repr=False)  # the kernel is only a proposal
    _tuned: _core.Tuned = field(default_factory=_core.Tuned, repr=False)

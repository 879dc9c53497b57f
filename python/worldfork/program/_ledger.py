"""The weights, mass and history of a population, whatever its particles are.

A population stands for the measure m Σ Wᵢ δ(xᵢ), with Σ Wᵢ = 1 (Del Moral, Doucet and Jasra 2006).
Both are kept as logarithms, so a weight is zero only if its density is.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldfork._weights import Floats, effective_size, normalised
from worldfork.errors import NumericalError

_FEW_EFFECTIVE, _MANY_PARTICLES = 5, 100


class Step(NamedTuple):
    """One operation in a population's history, and how it left the population."""

    operation: str
    target: str
    particles: int
    log_mass: float
    ess: float
    acceptance: float | None = None
    """Of a move's proposals, where it has any."""


class Contract(NamedTuple):
    """What a program's result rests on."""

    mass: Literal["unverified"] = "unverified"
    """Nothing checks that the mass is unbiased, so it is never given out as an evidence."""
    adaptive: bool = False
    """Whether `next_beta` or `tune` read these particles, which biases the mass by order 1 / N."""
    assumes: tuple[str, ...] = ()
    """What the program's own functions must satisfy for the weights to be right."""


@dataclass(frozen=True, eq=False)
class Ledger:
    log_weights: Floats
    log_mass: float = 0.0
    history: tuple[Step, ...] = ()
    contract: Contract = field(default_factory=Contract)

    @classmethod
    def of(cls, size: int) -> Ledger:
        return cls(np.full(size, -math.log(size)))

    @cached_property
    def weights(self) -> Floats:
        weights = np.exp(self.log_weights)
        weights.flags.writeable = False
        return weights

    @property
    def alive(self) -> NDArray[np.bool_]:
        return self.log_weights > -np.inf

    @property
    def ess(self) -> float:
        return effective_size(self.weights) if self.log_mass > -np.inf else 0.0

    def reweighted(self, log_ratios: Floats, operation: str) -> Ledger:
        """m ← m Σ W r and W ∝ W r. The ratio of a particle without weight is not read."""
        logs = self.log_weights + np.where(self.alive, log_ratios, 0.0)
        if logs.max() == -np.inf:
            return replace(self, log_weights=logs, log_mass=-np.inf)
        top = float(logs.max())
        with np.errstate(invalid="ignore"):
            rest = normalised(logs - top)[1] + math.log(len(logs))
        if not math.isfinite(log_mass := self.log_mass + top + rest):
            worst = int(logs.argmax())
            raise NumericalError(
                f"{operation} would make the mass NaN or infinite: "
                f"particle {worst} has the log weight ratio {log_ratios[worst]}"
            )
        return replace(self, log_weights=logs - top - rest, log_mass=log_mass)

    def equalised(self, size: int) -> Ledger:
        return replace(self, log_weights=self.of(size).log_weights)

    def assuming(self, *assumptions: str) -> Ledger:
        assumes = tuple(dict.fromkeys((*self.contract.assumes, *assumptions)))
        return replace(self, contract=self.contract._replace(assumes=assumes))

    def adapted(self) -> Ledger:
        return replace(self, contract=self.contract._replace(adaptive=True))

    def warnings(self) -> list[str]:
        """Of the first operation that left a few of many particles with all the weight."""
        return [
            f"the effective sample size fell to {step.ess:.1f} of {step.particles:,} particles at "
            f"{step.operation}, for {step.target}, so the estimates may be far off: take smaller "
            "steps, or use more particles"
            for step in self.history
            if step.ess < _FEW_EFFECTIVE and step.particles >= _MANY_PARTICLES
        ][:1]

    def after(self, operation: str, target: str, acceptance: float | None = None) -> Ledger:
        step = Step(operation, target, len(self.log_weights), self.log_mass, self.ess, acceptance)
        return replace(self, history=(*self.history, step))

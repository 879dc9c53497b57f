"""The operations of an inference program, and their accounting. Subclasses hold the particles."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork._options import Seed, choice, count, native_seed
from worldfork._warnings import warn
from worldfork._weights import Floats
from worldfork.errors import OptionError, ZeroWeightError
from worldfork.kernels import Kernel
from worldfork.posterior import Posterior
from worldfork.program._ledger import Contract, Ledger, Step
from worldfork.program._targets import Move, Target, Tempered

if TYPE_CHECKING:
    from worldfork.program._run import Context

Aim = TypeVar("Aim", Target, Tempered)
Indices: TypeAlias = NDArray[np.intp]
Scheme: TypeAlias = Literal["systematic", "stratified", "multinomial", "residual"]


class Population(abc.ABC, Generic[Aim]):
    """Particles for a target, with weights W that sum to one and a total mass m.

    `Context.initialise` makes one, and each operation returns another. A refused operation changes
    nothing.
    """

    _context: Context
    _rng: np.random.Generator  # shared along a line of operations, but not with a fork
    _target: Aim
    _ledger: Ledger

    @property
    def target(self) -> Aim:
        """What the particles are weighted for."""
        return self._target

    @property
    def weights(self) -> Floats:
        """W, which is all zeros if the mass is."""
        return self._ledger.weights

    @property
    def log_mass(self) -> float:
        """The logarithm of m, which estimates the integral of the target."""
        return self._ledger.log_mass

    @property
    def ess(self) -> float:
        """The effective sample size, 1 / Σ W²."""
        return self._ledger.ess

    @property
    def history(self) -> tuple[Step, ...]:
        """The operations that led here."""
        return self._ledger.history

    @property
    def contract(self) -> Contract:
        """What those operations rest on."""
        return self._ledger.contract

    def __len__(self) -> int:
        return len(self._ledger.log_weights)

    def __repr__(self) -> str:
        return (
            f"<{len(self):,} {type(self).__name__.lower()} for {self._target.name}: "
            f"effective size {self.ess:,.0f}, log mass {self.log_mass:.4f}>"
        )

    def advance(self, target: Aim | float) -> Self:
        """Reweights by r = γ′ / γ, for a target derived from the current one; m becomes m Σ W r.

        For traces a number stands for that power, which must be no lower, and no model code runs.
        """
        with self._working():
            aim = self._resolve(target)
            successor, log_ratios = self._advanced(aim)
            ledger = self._ledger.reweighted(log_ratios, "advance")
            ledger = ledger.assuming(*self._assumptions())
            return successor._record("advance", aim, ledger)

    def resample(self, particles: int | None = None, *, scheme: Scheme = "systematic") -> Self:
        """Draws equally weighted particles, by default as many as there are. The mass stays."""
        with self._working():
            size = len(self) if particles is None else count("particles", particles)
            native = choice("scheme", scheme, _core.Resampling)
            self._require_mass("resample")
            limits = self._context._inference.limits
            ancestors = _core.resample(self.weights, size, native, self._seed(), limits)
            ledger = self._ledger.equalised(size)
            return self._selected(ancestors)._record("resample", self._target, ledger)

    def move(self, kernel: Move | Kernel, steps: int = 1) -> Self:
        """Gives each particle `steps` steps of an invariant kernel. Weights and mass stay.

        A `Move` must be for the current target. Traces also take a kernel from `wf.kernels`.
        """
        with self._working():
            move, steps = self._frozen(kernel), count("steps", steps)
            if move.target != self._target:
                raise OptionError(
                    f"the kernel {move.name} is for another target, {move.target.name}, than the "
                    f"population's, {self._target.name}: make it from the population as it now is"
                )
            self._require_mass("move")
            successor, acceptance = self._moved(move, steps)
            ledger = self._ledger.assuming(*self._assumptions(move))
            return successor._record("move", self._target, ledger, acceptance)

    def transport(self, kernel: Any, target: Aim | float | None = None) -> Self:
        """Takes every particle somewhere else, and reweights by r = γ′(x′) L |J| / (γ(x) K).

        The mass loses whatever L leads back to where γ is zero.

        Args:
            kernel: For values, `kernel(value, rng)` returns a `Leap`. For traces it is made by
                `wf.kernels.smcp3`.
            target: γ′, by default the current one. For values it may be any `Target`.
        """
        with self._working():
            aim = self._target if target is None else self._resolve(target)
            self._require_mass("transport")
            if dead := np.count_nonzero(~self._ledger.alive):
                raise ZeroWeightError(
                    f"{dead:,} particles have zero weight, where a transport's ratio is undefined: "
                    "resample first"
                )
            successor, log_ratios = self._transported(kernel, aim)
            ledger = self._ledger.reweighted(log_ratios, "transport").assuming(
                "each transport is a bijection, with the right densities and Jacobian",
                "each backward kernel leads only to where the earlier target is positive",
            )
            return successor._record("transport", aim, ledger)

    def fork(self, *, seed: Seed = None) -> Self:
        """A copy with random numbers of its own. This population stays usable."""
        with self._working():
            rng = (
                self._rng.spawn(1)[0] if seed is None else np.random.default_rng(native_seed(seed))
            )
            return self._forked(rng)._record("fork", self._target, self._ledger)

    def finish(self) -> Posterior:
        """The particles that have weight, as a result.

        Its `stats` hold the `target`'s name, `log_mass`, `history`, `contract` and `ess`.
        """
        with self._working():
            self._require_mass("finish")
            ledger = self._ledger.after("finish", self._target.name)
            kept = np.flatnonzero(self.weights)
            plain: Posterior = self._posterior(kept, self.weights[kept])
        notes: list[str] = ledger.warnings()
        post = dataclasses.replace(plain, method="program", _warnings=(*plain._warnings, *notes))
        for message in notes:
            warn(message)
        post.stats.update(
            target=self._target.name,
            log_mass=ledger.log_mass,
            history=ledger.history,
            contract=ledger.contract,
            ess=ledger.ess,
            particles=len(self),
        )
        self._context._results.add(post)
        return post

    def _record(
        self, operation: str, target: Aim, ledger: Ledger, acceptance: float | None = None
    ) -> Self:
        """Completes a new population."""
        self._target, self._ledger = target, ledger.after(operation, target.name, acceptance)
        self._context._inference.tick()
        return self

    def _require_mass(self, operation: str) -> None:
        if self.log_mass == -np.inf:
            lost = next(step for step in self.history if step.log_mass == -np.inf)
            raise ZeroWeightError(
                f"cannot {operation}: all {len(self):,} particles have had zero weight since "
                f"{lost.operation}, for {lost.target}{self._where_lost()}"
            )

    def _seed(self) -> int:
        return int(self._rng.integers(2**63))

    def _where_lost(self) -> str:
        return ""

    def _assumptions(self, move: Move | None = None) -> tuple[str, ...]:
        return ()

    # Those below that give a population leave its target and ledger to `_record`.

    @abc.abstractmethod
    def _working(self) -> contextlib.AbstractContextManager[object]:
        """Surrounds one operation, or refuses it."""

    @abc.abstractmethod
    def _resolve(self, target: object) -> Aim: ...

    @abc.abstractmethod
    def _frozen(self, kernel: object) -> Move: ...

    @abc.abstractmethod
    def _advanced(self, target: Aim) -> tuple[Self, Floats]:
        """With each particle's log ratio."""

    @abc.abstractmethod
    def _selected(self, ancestors: Indices) -> Self: ...

    @abc.abstractmethod
    def _moved(self, move: Move, steps: int) -> tuple[Self, float | None]:
        """With the rate of acceptance."""

    @abc.abstractmethod
    def _transported(self, kernel: Any, target: Aim) -> tuple[Self, Floats]:
        """With each particle's log ratio."""

    @abc.abstractmethod
    def _forked(self, rng: np.random.Generator) -> Self: ...

    @abc.abstractmethod
    def _posterior(self, kept: Indices, weights: Floats) -> Posterior: ...

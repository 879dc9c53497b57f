"""Populations of complete runs of a model, which change in place and so have versions.

Each run stores its log likelihood ℓ, so raising β by δ has the ratio exp(δ ℓ). A transport is an
SMCP3 move (Lew et al. 2023) at the old β, and then that.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from worldfork import _core, kernels
from worldfork._handle import Handle
from worldfork._options import number
from worldfork._weights import Floats
from worldfork.errors import OptionError
from worldfork.kernels import Kernel
from worldfork.posterior import Posterior, _known, deliver, values_of
from worldfork.program._ledger import Ledger
from worldfork.program._population import Indices, Population
from worldfork.program._targets import Move, Tempered
from worldfork.select import Name

if TYPE_CHECKING:
    from worldfork.program._run import Context


class Traces(Population[Tempered], Handle[_core.Runs | None]):
    """A population of complete runs of a model.

    Every operation but `fork` consumes it, and any later one raises a `StateError`. Its runs are
    freed once nothing holds the newest version, or at `close`, `finish` or the program's end.
    """

    _NAME = "population"

    def __init__(self, context: Context, rng: np.random.Generator) -> None:
        self._context, self._rng = context, rng
        Handle.__init__(self, None)
        context._leases.add(self._lease)

    def __del__(self) -> None:
        if self._version == self._lease.version:
            self._lease.discard(wait=False)

    @property
    def beta(self) -> float:
        """The power of the likelihood in the target."""
        return self._target.beta

    @property
    def log_likelihoods(self) -> Floats:
        """Each run's sum of observation and factor scores, untempered."""
        with self._working():
            return np.asarray(self._runs.log_likelihoods())

    def __getitem__(self, name: Name) -> NDArray[Any]:
        """A site's values, as a posterior gives them, in the order of `weights`."""
        with self._working():
            draws = self._runs.draws()
        return values_of(draws, _known(draws, name, "keep"))

    def next_beta(self, target_ess: float = 0.5) -> float:
        """The highest power, up to 1, that keeps this share of the effective sample size."""
        if not 0 < (share := number("target_ess", target_ess)) < 1:
            raise OptionError(f"target_ess must be between 0 and 1, not {target_ess!r}")
        with self._working():
            self._require_mass("choose a power")
            self._ledger, most = self._ledger.adapted(), 1 - self.beta
            step = _core.next_step(
                self._ledger.log_weights, self._runs.log_likelihoods(), most, share
            )
        return max(self.beta + step, math.nextafter(self.beta, 1)) if step < most else 1.0

    def tune(self, kernel: Kernel | None = None) -> Move:
        """Warms a kernel up on a copy of the runs, and freezes it for the current target.

        The default is the kernel of `wf.mh`. This population stays usable.
        """
        kernel = kernels.automatic() if kernel is None else _checked("tune", kernel)
        with self._working():
            self._require_mass("tune")
            self._ledger = self._ledger.adapted()
            tuned = self._runs.tune(kernel, self.beta, self.weights, self._seed())
        return Move(self._target, "from tune", kernel, _tuned=tuned)

    @property
    def _runs(self) -> _core.Runs:
        """Never kept in a variable, where a traceback would keep the runs alive."""
        assert self._lease.resource is not None
        return self._lease.resource

    def _initialised(self, target: Tempered, size: int) -> Self:
        run = self._context._inference
        options = _core.TemperingOptions()
        run.configure(options)
        options.particles, options.seed = size, self._seed()
        with self._context._alone():
            model = self._context._prepared(target._source).native
            self._lease.resource = _core.Runs(model, options, run.tick.repeat)
        log_weights = self._runs.first_log_weights() + self._tilt(target.beta)
        return self._record(
            "initialise", target, Ledger.of(size).reweighted(log_weights, "initialise")
        )

    def _tilt(self, step: float) -> Floats:
        log_likelihoods = np.asarray(self._runs.log_likelihoods())
        return step * log_likelihoods if step else np.zeros_like(log_likelihoods)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        self._context._check_open()
        with self._using(to_go_on=True), self._context._alone():
            yield

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """A failure leaves some runs changed and others not."""
        try:
            yield
        except BaseException as error:
            self._disable(error)
            self._lease.resource = None
            raise

    def _successor(self) -> Self:
        successor = self._next()
        successor._context, successor._rng = self._context, self._rng
        return successor

    def _where_lost(self) -> str:
        site = self._runs.zero_weight()
        return f"; one lost it at {site}" if site else ""

    def _resolve(self, target: object) -> Tempered:
        if isinstance(target, int | float | np.number):
            target = self._target.at(float(target))
        if not isinstance(target, Tempered) or target._source is not self._target._source:
            raise OptionError(
                f"{target!r} is not derived from the population's target, {self._target.name}: "
                "give a power, or population.target.at(power)"
            )
        if target.beta < self.beta:
            raise OptionError(f"β cannot be lowered, from {self.beta} to {target.beta}")
        return target

    def _frozen(self, kernel: object) -> Move:
        if isinstance(kernel, Move):
            return kernel
        if _core.needs_warmup(checked := _checked("move", kernel)):
            raise OptionError(
                "this kernel needs a warm-up, and a move is frozen: use population.tune(kernel)"
            )
        return Move(self._target, "from wf.kernels", checked)

    def _advanced(self, target: Tempered) -> tuple[Self, Floats]:
        log_ratios = self._tilt(target.beta - self.beta)
        return self._successor(), log_ratios

    def _selected(self, ancestors: Indices) -> Self:
        with self._changing():
            self._runs.select(ancestors)
            return self._successor()

    def _moved(self, move: Move, steps: int) -> tuple[Self, float | None]:
        with self._changing():
            acceptance = self._runs.move(move._kernel, move._tuned, self.beta, steps)
            return self._successor(), None if math.isnan(acceptance) else acceptance

    def _transported(self, kernel: Any, target: Tempered) -> tuple[Self, Floats]:
        frozen = self._frozen(_checked("transport", kernel))
        with self._changing():
            log_ratios = np.asarray(self._runs.transport(frozen._kernel, self.beta))
            log_ratios += self._tilt(target.beta - self.beta)
            return self._successor(), log_ratios

    def _forked(self, rng: np.random.Generator) -> Self:
        twin = type(self)(self._context, rng)
        twin._lease.resource = _core.Runs(self._runs, twin._seed())
        return twin

    def _posterior(self, kept: Indices, weights: Floats) -> Posterior:
        with self._changing():
            if len(kept) < len(self):
                self._runs.select(kept)
            native = self._runs.result(weights)
        self.close()
        unpack = self._context._prepared(self._target._source).unpack_returns
        post = deliver(native, unpack, self._context._inference._kept)
        post.stats["beta"] = self.beta
        return post


def _checked(operation: str, kernel: object) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise OptionError(f"traces {operation} by a kernel from wf.kernels, not {kernel!r}")
    return kernel

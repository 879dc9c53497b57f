"""A model's log density over unconstrained vectors θ, as the fitting methods use it."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from worldfork import _core
from worldfork._chains import Start, starts
from worldfork._inference import Inference
from worldfork._weights import Floats
from worldfork.errors import LimitError, UnsupportedError, ZeroWeightError
from worldfork.posterior import Posterior

Init: TypeAlias = Start | Sequence[Start] | Posterior | None

_NANOSECONDS_A_CALL = 2e7  # so that Ctrl-C gets through


def next_seed(rng: "np.random.Generator") -> int:
    return int(rng.integers(2**63))


def each_start(init: Init, count: int, rng: "np.random.Generator") -> list[dict[Any, Any]]:
    given: Sequence[Mapping[Any, Any]] = [{}] if init is None else starts(init, count, rng)
    return [dict(given[k % len(given)]) for k in range(count)]


class Target:
    """The density of the model that `run` has prepared. An error says why there is none."""

    def __init__(self, run: Inference, *, jacobian: bool = True) -> None:
        self.run, self.rng = run, np.random.default_rng(run.seed)
        try:
            self.density = _core.differentiable_density(run.prepared.native, run.limits)
        except UnsupportedError as error:
            why = f".\n{run.prepared.refusal}" if run.prepared.refusal else ""
            cause = str(error).removeprefix("this method needs gradients, and ")
            raise UnsupportedError(f"{run.method} needs a gradient: {cause}{why}") from None
        if not jacobian:
            self.density = self.density.without_jacobians()
        self.dimension = self.density.dimension
        if self.dimension == 0:
            raise UnsupportedError(f"{run.method} needs a continuous latent: the model has none")
        self._rows_a_call = max(16, int(_NANOSECONDS_A_CALL / max(1, self.density.cost)))

    def reserve(self, rows: int, purpose: str) -> None:
        """Refuses work on more θ at once than the memory limit allows."""
        if (size := 4 * 8 * rows * self.dimension) > self.run.limits.memory:
            raise LimitError(
                f"{purpose} in {self.dimension:,} dimensions would take about {size:,} bytes: "
                "raise the limit `memory`, or ask for less"
            )

    def start(self, values: dict[Any, Any]) -> Floats:
        """A θ with a finite density and gradient, at which these latents have these values."""
        return np.asarray(
            _core.density_start(self.density, values, next_seed(self.rng), self.run.tick.repeat)
        )

    def __call__(self, theta: Floats) -> tuple[Any, Any]:
        """The log density and its gradient, at one θ or at each row."""
        if theta.ndim == 1 or len(theta) <= self._rows_a_call:
            return self.density.gradient(theta)
        pieces = np.array_split(theta, -(-len(theta) // self._rows_a_call))
        values, gradients = zip(*map(self.density.gradient, pieces), strict=True)
        return np.concatenate([*values]), np.concatenate([*gradients])

    def posterior(self, theta: Floats, weights: Floats | None = None) -> _core.Posterior:
        """The sites and return values at each row."""
        run, shares = self.run, () if weights is None else weights
        native = _core.posterior_at(self.density, theta, shares, run.keep, run.limits)
        native.method, native.engine = run.method, run.prepared.engine
        return native

    def latents(self, *thetas: Floats) -> list[dict[Any, Any]]:
        """The value of each latent at each θ, by address."""
        draws = _core.posterior_at(self.density, np.stack(thetas), (), None, self.run.limits).draws
        return [draws.latents(k) for k in range(len(thetas))]

    def owner(self, theta: Floats, coordinate: int) -> str:
        """The latent that a coordinate of θ belongs to, for a message."""
        moved = theta.copy()
        moved[coordinate] = 0 if abs(theta[coordinate]) > 1 else 2
        draws = self.latents(theta, moved)
        changed = (a for a, x in draws[0].items() if not np.array_equal(x, draws[1].get(a, x)))
        return next((f"site {a!r}" for a in changed), f"coordinate {coordinate}")

    def log_weights(
        self, theta: Floats, log_target: Floats, log_q: Floats
    ) -> tuple[Floats, list[str]]:
        """Of draws from q, and a warning if the model is undefined at some, which get none."""
        undefined = ~(log_target < np.inf)
        log_weights = np.where(undefined, -np.inf, log_target - log_q)
        if log_weights.max() == -np.inf:
            raise ZeroWeightError(
                f"no draw from the fit is possible; at one, {self.density.diagnose(theta[0])}"
            )
        if not undefined.any():
            return log_weights, []
        return log_weights, [
            f"the model is undefined at {undefined.sum():,} of {len(theta):,} draws, which were "
            f"given no weight; at one, {self.density.diagnose(theta[undefined.argmax()])}"
        ]

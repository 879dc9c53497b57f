"""A diagonal Gaussian on θ, fitted by reparameterised gradients (Kucukelbir and others 2017).

The noise is held fixed, which makes the ELBO a smooth function for L-BFGS and leaves no rate to
tune (Giordano, Ingram and Broderick 2024). It is drawn again, four times as large, until the fit
stops changing (Burroni, Domke and Sheldon 2024). Its first moments are matched exactly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from worldfork._approximate.climb import climb
from worldfork._approximate.gaussians import NEGLIGIBLE, Gaussian
from worldfork._approximate.search import is_apart, missed_modes
from worldfork._approximate.target import Target
from worldfork._weights import Floats

_STARTS = 4
_SIZES = (16, 64, 256, 1024)
_TOLERANCE = 1e-4  # nats
_SETTLED = 0.05  # the largest change of a loc, in scales, or of a log scale


@dataclass
class Fit:
    loc: Floats
    scale: Floats
    elbos: list[float]
    converged: bool = False

    @property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.loc, self.scale, self.elbos[-1])


def fit(target: Target, particles: int | None, iterations: int) -> tuple[list[Fit], list[str]]:
    """One at each mode, the best first, and the warnings of the search for them."""
    sizes = _SIZES if particles is None else (*(n for n in _SIZES if n < particles), particles)
    noise = balanced_noise(target, sizes[0])

    def rough(start: Floats) -> Fit:
        first = Fit(start, np.full(target.dimension, 0.1), [])
        return _improve(target, first, noise, iterations // 2 + 1)

    def settled(best: Fit) -> Fit:
        for size in sizes[1:]:
            if len(best.elbos) >= iterations:
                best.converged = False
                break
            old, best = best, _improve(target, best, balanced_noise(target, size), iterations)
            change = np.abs([(best.loc - old.loc) / best.scale, np.log(best.scale / old.scale)])
            if particles is None and change.max() < _SETTLED:
                break
        return best

    fits = _one_a_mode(target, [rough(target.start({})) for _ in range(_STARTS)])
    if fits[0].elbos[-1] == -np.inf:
        return [settled(fits[0])], []
    # A lesser fit may straddle two modes, and from the valley where it sits neither looks apart.
    missed = missed_modes(target, fits[0].loc[None], fits[0].elbos[-1])
    fits = _one_a_mode(target, [*fits, *map(rough, missed.centres)])
    return [*map(settled, fits)], missed.warnings


def _one_a_mode(target: Target, fits: list[Fit]) -> list[Fit]:
    kept: list[Fit] = []
    for one in sorted(fits, key=lambda one: -one.elbos[-1]):
        if not kept or (
            one.elbos[-1] > kept[0].elbos[-1] - NEGLIGIBLE
            and is_apart(target, one.loc, np.array([other.loc for other in kept]))
        ):
            kept.append(one)
    return kept


def is_stationary(fitted: Fit, theta: Floats, log_weights: Floats) -> bool:
    """Whether the score-function gradient vanishes too. It does not where the density jumps."""
    if not np.isfinite(log_weights).all():
        return False
    noise = (theta - fitted.loc) / fitted.scale
    terms = np.hstack([noise, noise**2 - 1]) * (log_weights - log_weights.mean())[:, None]
    return bool(np.all(np.abs(terms.mean(0)) < 0.05 + 5 * terms.std(0) / len(terms) ** 0.5))


def balanced_noise(target: Target, size: int) -> Floats:
    """Normal draws in opposite pairs, with unit variances, and uncorrelated if there are enough."""
    target.reserve(size, f"{size:,} particles")
    half = target.rng.standard_normal(((size + 1) // 2, target.dimension))
    if len(half) >= target.dimension:
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = left @ right
    half /= np.sqrt(np.mean(half**2, axis=0))
    return np.vstack([half, -half])


def _improve(target: Target, old: Fit, noise: Floats, iterations: int) -> Fit:
    """Climbs in coordinates that the old fit whitens."""

    def unpack(point: Floats) -> tuple[Floats, Floats]:
        return old.loc + old.scale * point[: len(old.loc)], old.scale * np.exp(
            point[len(old.loc) :]
        )

    def elbo(point: Floats) -> tuple[Any, Any]:
        loc, scale = unpack(point)
        values, slopes = target(loc + scale * noise)
        gradient = [old.scale * slopes.mean(0), scale * np.mean(slopes * noise, axis=0) + 1]
        return values.mean() + np.sum(np.log(scale) + (1 + np.log(2 * np.pi)) / 2), np.concatenate(
            gradient
        )

    start = np.zeros(2 * len(old.loc))
    with np.errstate(all="ignore"):
        for _ in range(60):
            if all(np.isfinite(part).all() for part in elbo(start)):
                break
            start[len(old.loc) :] -= 0.5
        else:
            return Fit(old.loc, old.scale, [*old.elbos, -np.inf])
    found = climb(elbo, start, iterations - len(old.elbos), _TOLERANCE, target.run.tick)
    elbos = old.elbos + found.history
    return Fit(*unpack(found.point), elbos, converged=len(elbos) < iterations)

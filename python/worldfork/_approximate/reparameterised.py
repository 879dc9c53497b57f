"""A diagonal Gaussian on θ, fitted by reparameterised gradients (Kucukelbir and others 2017).

The noise is held fixed, which makes the ELBO a smooth function for L-BFGS and leaves no rate to
tune (Giordano, Ingram and Broderick 2024). It is drawn again, four times as large, until the fit
stops changing (Burroni, Domke and Sheldon 2024). Its first moments are matched exactly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from worldfork._approximate.climb import climb
from worldfork._approximate.factors import normal_log_density
from worldfork._approximate.target import Floats, Target

_STARTS = 4
_SIZES = (16, 64, 256, 1024)
_TOLERANCE = 1e-4  # nats
_SETTLED = 0.05  # the largest change of a loc, in scales, or of a log scale
_FAR, _COMPARABLE = 8, 4  # scales and nats, between the fits of two starts


@dataclass
class Fit:
    loc: Floats
    scale: Floats
    elbos: list[float]
    converged: bool = False
    rival: int | None = None
    """A coordinate in which another start found a distant fit that is about as good."""

    def draw(self, target: Target, size: int) -> tuple[Floats, Floats, Floats]:
        """θ, its log density and its log q."""
        noise = target.rng.standard_normal((size, target.dimension))
        theta = self.loc + self.scale * noise
        return theta, target(theta)[0], normal_log_density(noise, np.log(self.scale))


def fit(target: Target, particles: int | None, iterations: int) -> Fit:
    sizes = _SIZES if particles is None else (*(n for n in _SIZES if n < particles), particles)
    noise = _noise(target, sizes[0])
    starts = (Fit(target.start({}), np.full(target.dimension, 0.1), []) for _ in range(_STARTS))
    fits = [_improve(target, start, noise, iterations // 2 + 1) for start in starts]
    first = best = max(fits, key=lambda one: one.elbos[-1])
    for size in sizes[1:]:
        if len(best.elbos) >= iterations:
            best.converged = False
            break
        old, best = best, _improve(target, best, _noise(target, size), iterations)
        change = np.abs([(best.loc - old.loc) / best.scale, np.log(best.scale / old.scale)])
        if particles is None and change.max() < _SETTLED:
            break
    for other in fits:
        distance = np.abs(other.loc - first.loc) / np.maximum(other.scale, first.scale)
        if distance.max() > _FAR and other.elbos[-1] > first.elbos[-1] - _COMPARABLE:
            best.rival = int(distance.argmax())
    return best


def is_stationary(fitted: Fit, theta: Floats, log_weights: Floats) -> bool:
    """Whether the score-function gradient vanishes too. It does not where the density jumps."""
    if not np.isfinite(log_weights).all():
        return False
    noise = (theta - fitted.loc) / fitted.scale
    terms = np.hstack([noise, noise**2 - 1]) * (log_weights - log_weights.mean())[:, None]
    return bool(np.all(np.abs(terms.mean(0)) < 0.05 + 5 * terms.std(0) / len(terms) ** 0.5))


def _noise(target: Target, size: int) -> Floats:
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

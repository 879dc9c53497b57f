"""Gives a mean-field fit the correlations that it lacks.

At the best Gaussian the mean gradient is zero, and the precision is the mean negative Hessian,
which Stein's lemma gives from gradients (Opper and Archambeau 2009). Each step moves towards that,
and is kept if it raises the ELBO. One step is exact for a Gaussian target.
"""

import numpy as np

from worldfork._approximate.gaussians import Gaussian
from worldfork._approximate.reparameterised import balanced_noise
from worldfork._approximate.target import Target
from worldfork._weights import Floats

_MOST_DIMENSIONS = 256
_FEWEST_DRAWS, _DRAWS_A_DIMENSION = 256, 8
_MOST_STEPS, _LEAST_RATE = 30, 0.1
_LEAST_GAIN = 0.02  # nats
_FLATTEST = 1e-6  # precision, in whitened coordinates


def with_correlations(target: Target, fit: Gaussian) -> Gaussian:
    """`fit` itself, unless a full covariance does better on fresh draws."""
    if not 1 < target.dimension <= _MOST_DIMENSIONS:
        return fit
    size = max(_FEWEST_DRAWS, _DRAWS_A_DIMENSION * target.dimension)
    noise = balanced_noise(target, size)
    best, slopes = _assess(target, fit.loc, np.diag(fit.root), noise)
    rate = 1.0
    for _ in range(_MOST_STEPS):
        if rate < _LEAST_RATE or not np.isfinite(slopes).all():
            break
        curvature = -noise.T @ slopes / len(noise)
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        values = np.maximum(np.abs(values), _FLATTEST) ** rate
        root = best.root @ vectors / np.sqrt(values)
        step = root @ (slopes.mean(0) @ vectors / np.sqrt(values))
        trial, trial_slopes = _assess(target, best.loc + rate * step, root, noise)
        gain = trial.log_mass - best.log_mass
        if gain > 0:
            best, slopes = trial, trial_slopes
        if abs(gain) < _LEAST_GAIN:
            break
        rate = min(1.0, 1.5 * rate) if gain > 0 else rate / 2
    noise = balanced_noise(target, size)
    old = _assess(target, fit.loc, np.diag(fit.root), noise)[0]
    new = _assess(target, best.loc, best.root, noise)[0]
    return new if new.log_mass > old.log_mass + _LEAST_GAIN else fit


def _assess(target: Target, loc: Floats, root: Floats, noise: Floats) -> tuple[Gaussian, Floats]:
    """With its ELBO as its mass, and the gradients in its whitened coordinates."""
    target.run.tick()
    gaussian = Gaussian(loc, root, 0)
    with np.errstate(all="ignore"):
        values, gradients = target(gaussian.colour(noise))
        elbo = float(np.mean(values - gaussian.log_density(noise)))
        return Gaussian(loc, root, elbo), gradients @ root

"""Gaussians on θ, and mixtures with one at each mode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from worldfork import _core
from worldfork._approximate.factors import normal_log_density
from worldfork._weights import Floats

NEGLIGIBLE = 7  # nats of mass below the heaviest mode


@dataclass(frozen=True)
class Gaussian:
    """θ = `loc` + `root` × noise. A diagonal root is a vector."""

    loc: Floats
    root: Floats
    log_mass: float
    """An estimate of the target's, around it."""

    def colour(self, noise: Floats) -> Floats:
        return self.loc + (noise * self.root if self.root.ndim == 1 else noise @ self.root.T)

    def whiten(self, theta: Floats) -> Floats:
        gaps = theta - self.loc
        if self.root.ndim == 1:
            return gaps / self.root
        return np.asarray(np.linalg.solve(self.root, gaps.T).T, float)

    def log_density(self, noise: Floats) -> Floats:
        """At the θ that `noise` gives."""
        if self.root.ndim == 1:
            return normal_log_density(noise, np.log(self.root))
        log_volume = np.linalg.slogdet(self.root)[1]
        return normal_log_density(noise, np.full(len(self.loc), log_volume / len(self.loc)))


def draw(parts: Sequence[Gaussian], size: int, rng: "np.random.Generator") -> tuple[Floats, Floats]:
    """θ and its log q, from the mixture in which each part has its share of the mass."""
    noise = rng.standard_normal((size, len(parts[0].loc)))
    if len(parts) == 1:
        return parts[0].colour(noise), parts[0].log_density(noise)
    log_shares = np.array([part.log_mass for part in parts])
    log_shares -= np.logaddexp.reduce(log_shares)
    owners = rng.permutation(_core.systematic(np.exp(log_shares), size, rng.random()))
    theta = np.empty_like(noise)
    for k, part in enumerate(parts):
        theta[owners == k] = part.colour(noise[owners == k])
    terms = np.array([part.log_density(part.whiten(theta)) for part in parts])
    return theta, np.logaddexp.reduce(terms + log_shares[:, None])

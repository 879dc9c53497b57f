"""Importance weights of draws from an approximation, and what they say about its fit.

Pareto smoothing and the shape k are from Vehtari, Simpson, Gelman, Yao and Gabry (2024), and the
fit of the tail from Zhang and Stephens (2009).
"""

from dataclasses import dataclass

import numpy as np

from worldfork import _core
from worldfork._weights import Floats, effective_size, normalised

_LARGEST_K = 0.7
_LEAST_SHARE, _ENOUGH = 0.2, 200  # of effective draws: one or the other will do
_EVEN_SHARE = 0.7  # above which no weight is large enough for k to matter
_FEWEST_DRAWS = 50  # to fit a tail
_PRIOR_K, _PRIOR_DRAWS = 0.5, 10
_ROUNDING = 1e-7  # in a log weight


def _fit_pareto(excesses: Floats) -> tuple[float, float]:
    """The shape k and scale of a generalised Pareto law, from sorted draws.

    For a given ratio of the two, the likeliest k is a mean. The ratio is averaged over quantiles of
    its prior, by the likelihood at that k.
    """
    size = len(excesses)
    count = 30 + int(size**0.5)
    quartile = excesses[(size + 2) // 4 - 1]
    ratios = (np.sqrt(count / np.arange(0.5, count)) - 1) / (3 * quartile) - 1 / excesses[-1]
    shapes = np.log1p(np.outer(ratios, excesses)).sum(1) / size
    ratio = normalised(size * (np.log(ratios / shapes) - shapes))[0] @ ratios
    shape = np.log1p(ratio * excesses).sum() / size
    return (size * shape + _PRIOR_DRAWS * _PRIOR_K) / (size + _PRIOR_DRAWS), shape / ratio


def _smoothed(log_weights: Floats) -> tuple[Floats, float]:
    """Where the tail has too many ties to fit, as in a discrete model, k is NaN."""
    shifted = log_weights - log_weights.max()
    live = shifted[shifted > -np.inf]
    if live.min() > -_ROUNDING:
        return log_weights, -np.inf
    if len(live) < _FEWEST_DRAWS:
        return log_weights, np.nan
    size = int(min(len(live) / 5, 3 * len(live) ** 0.5))
    largest = np.argpartition(shifted, -size - 1)[-size - 1 :]
    largest = largest[shifted[largest].argsort()]
    if np.count_nonzero(np.diff(shifted[largest]) > _ROUNDING) < 0.8 * size:
        return log_weights, np.nan
    tail = np.exp(shifted[largest])
    with np.errstate(all="ignore"):
        k, scale = _fit_pareto(tail[1:] - tail[0])
        quantiles = tail[0] + scale * np.expm1(-k * np.log1p(-np.arange(0.5, size) / size)) / k
    if not (np.isfinite(k) and quantiles[0] > 0):  # the tail spans more than a double
        return log_weights, np.inf
    shifted[largest[1:]] = np.minimum(np.log(quantiles), 0)
    return shifted, float(k)


@dataclass(frozen=True)
class Weighing:
    """Pareto-smoothed weights. The evidence is from the raw ones, so it is unbiased."""

    weights: Floats
    pareto_k: float
    log_evidence: float

    @classmethod
    def of(cls, log_weights: Floats) -> "Weighing":
        smooth, k = _smoothed(log_weights)
        return cls(normalised(smooth)[0], k, normalised(log_weights)[1])

    def report(self, native: _core.Posterior, warnings: list[str]) -> None:
        """Adds the figures, these warnings, and one more if the fit is poor."""
        ess, size = effective_size(self.weights), len(self.weights)
        native.evidence_estimate = self.log_evidence
        native.add_stat("ess", ess, False)
        native.add_stat("pareto_k", self.pareto_k, False)
        heavy = self.pareto_k > _LARGEST_K and ess < _EVEN_SHARE * size
        if heavy or ess < min(_LEAST_SHARE * size, _ENOUGH):
            k = f"Pareto k is {self.pareto_k:.2f}, above {_LARGEST_K}, and " if heavy else ""
            warnings = [
                *warnings,
                f"the approximation is poor: {k}{size:,} draws have an effective size of "
                f"{ess:,.0f}. Use it to start wf.nuts or wf.mh with init=, or reparameterise",
            ]
        native.warnings = [*native.warnings, *warnings]

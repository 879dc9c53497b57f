"""Importance weights of draws from an approximation, and what they say about its fit.

Pareto smoothing and the shape k are from Vehtari, Simpson, Gelman, Yao and Gabry (2024).
"""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from worldfork import _core
from worldfork._weights import Floats, effective_size, normalised

_LARGEST_K = 0.7
_LEAST_SHARE, _ENOUGH = 0.2, 200  # of effective draws: one or the other will do
_EVEN_SHARE = 0.7  # above which no weight is large enough for k to matter
_FEWEST_DRAWS = 50  # to fit a tail
_ROUNDING = 1e-7  # in a log weight


def _smoothed(log_weights: Floats) -> tuple[Floats, float]:
    """Where the tail has too many ties to fit, as in a discrete model, k is NaN."""
    alive = log_weights > -np.inf
    live = log_weights[alive] - log_weights.max()
    if live.min() > -_ROUNDING:
        return log_weights, -np.inf
    tail = np.sort(live)[-int(min(len(live) / 5, 3 * len(live) ** 0.5)) - 1 :]
    if len(live) < _FEWEST_DRAWS or np.mean(np.diff(tail) > _ROUNDING) < 0.8:
        return log_weights, np.nan
    array_stats = import_module("arviz_stats.base").array_stats
    with np.errstate(all="ignore"):
        smooth, k = array_stats.psislw(-live)  # it takes log likelihoods, so it negates them
    if not (np.isfinite(k) and smooth.max() < np.inf):  # the tail spans more than a double
        return log_weights, np.inf
    result = np.full(len(log_weights), -np.inf)
    result[alive] = smooth
    return result, float(k)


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

"""Sums over importance weights."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


def normalised(log_weights: Floats) -> tuple[Floats, float]:
    """Weights that sum to one, and the logarithm of their mean before."""
    top = log_weights.max()
    weights = np.exp(log_weights - top)
    return weights / weights.sum(), float(top + np.log(weights.mean()))


def effective_size(weights: Floats) -> float:
    """Of weights that sum to one."""
    return float(1 / (weights @ weights))

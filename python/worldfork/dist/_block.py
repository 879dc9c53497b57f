"""A distribution given by the user's own code."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldfork._options import check_function
from worldfork import _core
from worldfork._options import count
from worldfork.dist._base import Native, Value
from worldfork.errors import OptionError

OfVector: TypeAlias = Callable[[NDArray[np.float64]], Any]


class Block(Native):
    """A vector with your own log density, which need not be normalised.

    The callbacks are never recorded, so they may be JAX, PyTorch or any other code. Each gets a new
    NumPy vector within the bounds, and must be pure and use no other latent.

    Args:
        size: The length of the vector.
        log_density: Gives the log density of a vector.
        gradient: Gives its gradient, which `nuts` and `hmc` need.
        value_and_gradient: Gives both as a pair, in place of the two above.
        sample: Draws a vector with the NumPy generator that it is given. Particle methods need it.
        sample_log_density: The normalised log density of those draws. Each is weighted by the
            ratio of the two densities.
        low: A lower bound, for all coordinates or for each. Chains add the Jacobian.
        high: An upper bound, likewise.
    """

    def __init__(
        self,
        size: int,
        log_density: OfVector | None = None,
        gradient: OfVector | None = None,
        *,
        value_and_gradient: OfVector | None = None,
        sample: Callable[[np.random.Generator], Any] | None = None,
        sample_log_density: OfVector | None = None,
        low: Value = -math.inf,
        high: Value = math.inf,
    ) -> None:
        callbacks = {
            "log_density": log_density,
            "gradient": gradient,
            "value_and_gradient": value_and_gradient,
            "sample": sample,
            "sample_log_density": sample_log_density,
        }
        for name, callback in callbacks.items():
            if callback is not None:
                check_function(f"a Block's {name}", callback)
        self._law = _core.block_law(count("size", size), **callbacks, low=low, high=high)

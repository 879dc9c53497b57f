"""Looks for the modes that a fit has missed, by the search of tempered SMC.

A peak is a mode of its own if the density dips on the way from it to every place that is known.
"""

from typing import NamedTuple

import numpy as np

from worldfork import _core
from worldfork._approximate.gaussians import NEGLIGIBLE
from worldfork._approximate.target import Target, next_seed
from worldfork._weights import Floats

_ROUNDS = 4
_PRIOR_DRAWS = 512
_WAY = np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1])
_DIP = 0.1  # nats


class Missed(NamedTuple):
    centres: list[Floats]
    warnings: list[str]


def missed_modes(target: Target, known: Floats, best: float, *, by_height: bool = False) -> Missed:
    """`known` has points in the modes so far. `best` is about their log mass, or their height."""
    centres: list[Floats] = []
    for search in range(_ROUNDS):
        # The more modes are known, the fewer draws lead away from all of them.
        count = _PRIOR_DRAWS << search
        before, seed = len(centres), next_seed(target.rng)
        peaks = _core.find_peaks(target.density, known, count, seed, target.run.tick.repeat)
        for draws, log_mass in peaks:
            centre = draws.mean(0)
            worth = target(centre)[0] if by_height else log_mass
            if worth > best - NEGLIGIBLE and is_apart(target, centre, known):
                centres.append(centre)
                known, best = np.vstack([known, centre]), max(best, worth)
        if len(centres) == before:
            return Missed(centres, [])
    return Missed(
        centres,
        [
            "the approximation is poor: every search found more modes, so it covers only some. "
            "Use wf.tempered_smc, or break the symmetry, as dist.Ordered does"
        ],
    )


def is_apart(target: Target, centre: Floats, known: Floats) -> bool:
    """Whether a valley lies between `centre` and each row of `known`."""
    ways = centre + _WAY[:, None, None] * (known - centre)
    heights = target(ways.reshape(-1, len(centre)))[0].reshape(len(_WAY), -1)
    heights = np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf)
    dips = heights[1:-1].min(0) < np.minimum(heights[0], heights[-1]) - _DIP
    return bool(heights[0, 0] > -np.inf and np.all(dips | (heights[-1] == -np.inf)))

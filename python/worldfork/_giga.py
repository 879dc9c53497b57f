"""Greedy iterative geodesic ascent (Campbell and Broderick 2018).

It approximates a sum of vectors by a few of them with non-negative weights, by walking on the unit
sphere towards the sum's direction. Departure: the chosen weights are refitted by non-negative least
squares, and the walk goes on from that fit while there is room for more vectors.
"""

import numpy as np

from worldfork._weights import Floats

_NEGLIGIBLE = 1e-10  # of a unit vector
_MOST_WALKS = 12


def giga(vectors: Floats, weights: Floats, size: int) -> Floats:
    """New weights for the rows of `vectors`, at most `size` positive, with nearly the same sum."""
    from scipy.optimize import nnls

    total = weights @ vectors
    lengths = np.linalg.norm(vectors, axis=1)
    usable = np.flatnonzero(lengths > 0)
    result = np.zeros(len(vectors))
    if not (length := np.linalg.norm(total)) > 0:
        return result
    units = vectors[usable] / lengths[usable, None]
    goal, chosen, shares = total / length, np.zeros(0, int), np.zeros(0)
    for _ in range(_MOST_WALKS):
        added = np.setdiff1d(
            _ascend(units, goal, shares @ units[chosen], size - len(chosen)), chosen
        )
        if not len(added):
            break
        chosen = np.concatenate([chosen, added])
        shares, _ = nnls(units[chosen].T, goal, maxiter=100 * size)
        chosen, shares = chosen[shares > 0], shares[shares > 0]
    result[usable[chosen]] = shares * length / lengths[usable[chosen]]
    return result


def _ascend(units: Floats, goal: Floats, start: Floats, steps: int) -> list[int]:
    """The rows that the walk turns towards."""
    here = start / np.linalg.norm(start) if start.any() else start
    to_goal, to_here = units @ goal, units @ here
    chosen: dict[int, Floats] = {}  # each one's products with all
    for _ in range(steps):
        reached = goal @ here
        if np.linalg.norm(goal - reached * here) < _NEGLIGIBLE:
            break
        gains = to_goal - reached * to_here
        best = int(np.argmax(gains / np.sqrt(np.maximum(1 - to_here**2, _NEGLIGIBLE))))
        if gains[best] <= 0:
            break
        back = max(reached - to_goal[best] * to_here[best], 0.0)
        step = gains[best] / (gains[best] + back)
        if best not in chosen:
            chosen[best] = units @ units[best]
        here = (1 - step) * here + step * units[best]
        norm = np.linalg.norm(here)
        here, to_here = here / norm, ((1 - step) * to_here + step * chosen[best]) / norm
    return list(chosen)

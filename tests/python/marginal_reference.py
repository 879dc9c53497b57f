"""PIMH, PMMH and SMC² at two particles, summed over every random decision.

The model is `state_space.switching` with a fair prior. Filters resample multinomially at every
barrier. A filter is (high, its particles' bits, its estimate of the evidence given `high`).
"""

import functools
import itertools
from collections import Counter
from fractions import Fraction as F

import numpy as np
from scipy import special

from state_space import BITS


def _weights(bits, t):
    return [F(4, 5) if x == BITS[t] else F(1, 5) for x in bits]


def extended(state, t):
    """The law of a filter once it has taken in observation `t`."""
    high, bits, estimate = state
    one = F(1, 2)
    if t > 0:
        weights, stay = _weights(bits, t - 1), F(1 + 2 * high, 4)
        one = np.dot(weights, [stay if x else 1 - stay for x in bits]) / sum(weights)
    chances = {(0, 0): (1 - one) ** 2, (0, 1): 2 * one * (1 - one), (1, 1): one**2}
    return {(high, new, estimate * sum(_weights(new, t)) / 2): p for new, p in chances.items()}


@functools.cache
def filters(high, steps):
    """The law of a new filter over this many observations."""
    if steps == 0:
        return {(high, (), F(1)): F(1)}
    law = Counter()
    for state, p in filters(high, steps - 1).items():
        for after, q in extended(state, steps - 1).items():
            law[after] += p * q
    return law


def estimates(highs=(0, 1)):
    """The law of a whole filter's estimate, by (high, estimate)."""
    law = Counter()
    for high in highs:
        for (_, _, estimate), p in filters(high, len(BITS)).items():
            law[high, estimate] += p
    return law


def staying(flips, ratio):
    """The chance to propose a filter, with or without a flip of `high`, and to accept its ratio."""
    return 0 if flips else min(1, ratio)


def flipping(flips, ratio):
    return min(1, ratio) if flips else 0


def walking(step_size, points=60):
    """As `flipping`, for Gaussian steps on logit(x / 2), where `high` is the floor of x."""
    levels = (np.arange(points) + 0.5) / points
    old = levels[:, None]
    new = 2 * special.expit(special.logit(old / 2) + step_size * special.ndtri(levels))
    jacobians = new * (2 - new) / (old * (2 - old))
    return lambda flips, r: np.mean(((new >= 1) == flips) * np.minimum(1, float(r) * jacobians))


def kernel(law, accept):
    """The transitions among the states of `law`: each has high first and its estimate last."""
    matrix = np.array(
        [[p * accept(new[0] != old[0], new[-1] / old[-1]) for new, p in law.items()] for old in law]
    )
    return matrix + np.diag(1 - matrix.sum(axis=1))


def target(law):
    masses = np.array([p * state[-1] for state, p in law.items()])
    return masses / masses.sum()


def smc2():
    """The expected weights that two values of `high` leave on 0 and 1, in floating point.

    After each observation they are resampled multinomially, and each takes a step of PMMH.
    """
    states, pairs = [*filters(0, 0), *filters(1, 0)], np.full((2, 2), 0.25)
    for t in range(len(BITS)):
        law = filters(0, t + 1) | filters(1, t + 1)
        steps = [extended(state, t) for state in states]
        states = list(law)
        step = np.array([[row.get(state, 0) for state in states] for row in steps], float)
        pairs = step.T @ pairs @ step
        gains = [float(sum(_weights(bits, t)) / 2) for _, bits, _ in states]
        resampled = np.zeros_like(pairs)
        for pair in itertools.product(range(len(states)), repeat=2):
            mass = pairs[pair] / 2 / sum(gains[i] for i in pair)
            for a, b in itertools.product(pair, repeat=2):
                resampled[a, b] += mass * gains[a] * gains[b]
        move = kernel(law, flipping).astype(float)
        pairs = move.T @ resampled @ move
    return np.bincount([high for high, _, _ in states], pairs.sum(axis=1))

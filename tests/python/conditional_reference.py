"""Particle Gibbs and PGAS at two particles, summed over every random decision in fractions.

A model here maps the stages so far to the next: a list of (latents, probability, weight), or to
None once the run has ended. The stage after the last barrier counts too, though it draws nothing.
"""

import itertools
from collections import Counter
from fractions import Fraction as F

import numpy as np
from scipy import stats


def hidden_markov(past):
    if len(past) == 3:
        return None
    y = (1, 0, 1)[len(past)]
    chance = lambda x: F(1, 2) if not past else F(3, 4) if past[-1] == (x,) else F(1, 4)  # noqa: E731
    return [((x,), chance(x), F(4, 5) if x == y else F(1, 5)) for x in (0, 1)]


def varying(past):
    """A bit and a unit barrier; then, after a one, another bit with a weight of 2 or 4."""
    if not past:
        return [((b,), F(1, 2), 1) for b in (0, 1)]
    return [((z,), F(1, 2), 2 + 2 * z) for z in (0, 1)] if past == ((1,),) else None


def options(model, past):
    """A run that has ended draws nothing more."""
    return (None if () in past else model(past)) or [((), 1, 1)]


def density(model, past, future):
    """Of the stages `future` after `past`: zero unless the run draws just such latents."""
    total = 1
    for latents in future:
        total *= sum(p * w for drawn, p, w in options(model, past) if drawn == latents)
        past += (latents,)
    return total


def posterior(model, stages):
    runs = [()]
    for _ in range(stages):
        runs = [(*run, drawn) for run in runs for drawn, _, _ in options(model, run)]
    masses = [density(model, (), run) for run in runs]
    return {run: mass / sum(masses) for run, mass in zip(runs, masses, strict=True)}


def transitions(model, retained, sample_ancestors):
    """The law of the next run."""
    law = Counter()

    def shares(runs, weights):
        return [(run, F(w) / sum(weights)) for run, w in zip(runs, weights, strict=True) if w]

    def extend(kept, free, chance):
        t = len(kept)
        (weight,) = (w for drawn, _, w in options(model, kept) if drawn == retained[t])
        for drawn, p, w in options(model, free):
            runs, weights = [(*kept, retained[t]), (*free, drawn)], [weight, w]
            if t + 1 == len(retained):
                for run, share in shares(runs, weights):
                    law[run] += chance * p * share
                continue
            ratios = [density(model, run, retained[t + 1 :]) for run in runs]
            scores = [weight * ratios[0], w * ratios[1]] if sample_ancestors else [1, 0]
            for (a, i), (b, j) in itertools.product(shares(runs, scores), shares(runs, weights)):
                extend(a, b, chance * p * i * j)

    extend((), (), F(1))
    return law


def kernel(model, stages, sample_ancestors):
    """The posterior and the transition matrix, over runs in lexical order."""
    target = posterior(model, stages)
    rows = [transitions(model, run, sample_ancestors) for run in target]
    return np.array([*target.values()]), np.array([[row[run] for run in target] for row in rows])


def assert_transitions(states, matrix):
    """A chain's steps have the law of `matrix`, by a chi-squared test."""
    seen = np.zeros(matrix.shape)
    np.add.at(seen, (states[:-1], states[1:]), 1)
    expected = seen.sum(axis=1, keepdims=True) * matrix.astype(float)
    cells = expected >= 5
    statistic = np.sum((seen - expected)[cells] ** 2 / expected[cells])
    assert not seen[matrix == 0].any()
    assert stats.chi2.sf(statistic, cells.sum() - cells.any(axis=1).sum()) > 1e-4

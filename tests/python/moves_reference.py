"""Resample-move inside PGAS at two particles, summed over every random decision in fractions.

The model is `hidden_markov`. After each of its first two barriers a move proposes to flip one bit.
A record is (bit, noise, bit, noise, bit). A noise is the bit to flip and the interval, between
two thresholds, in which the acceptance variate falls.
"""

import functools
import itertools
from collections import Counter
from fractions import Fraction as F

import numpy as np

from conditional_reference import density, hidden_markov, options

BITS = (0,), (1,)


@functools.cache
def gamma(run):
    return density(hidden_markov, (), run)


def flipped(run, site):
    return (*run[:site], (1 - run[site][0],), *run[site + 1 :])


@functools.cache
def noises(length):
    """The law of a move's noise, on runs of this length."""
    law = {}
    for site in range(length):
        runs = itertools.product(BITS, repeat=length)
        cuts = sorted({0, 1} | {min(1, gamma(flipped(run, site)) / gamma(run)) for run in runs})
        law |= {(site, high): (high - low) / length for low, high in itertools.pairwise(cuts)}
    return law


def moved(run, noise):
    site, high = noise
    return flipped(run, site) if high <= gamma(flipped(run, site)) / gamma(run) else run


@functools.cache
def execute(record, moves_until=5):
    """The run of a record, and the density of its bits where they are drawn."""
    run, total = (), F(1)
    for i, entry in enumerate(record):
        if i % 2 == 0:
            total *= gamma((*run, entry)) / gamma(run)
            run = (*run, entry)
        elif i < moves_until:
            run = moved(run, entry)
    return run, total


@functools.cache
def weight(record):
    run = execute(record)[0]
    return next(w for bit, _, w in options(hidden_markov, run[:-1]) if bit == run[-1])


RECORDS = list(itertools.product(BITS, noises(1), BITS, noises(2), BITS))


def target():
    masses = [execute(r)[1] * noises(1)[r[1]] * noises(2)[r[3]] for r in RECORDS]
    return np.array(masses) / sum(masses)


def _shares(pair, weights):
    return [(record, w / sum(weights)) for record, w in zip(pair, weights, strict=True)]


@functools.cache
def _extensions(record):
    """The law of a free particle after its move, if it has a past, and its next draw."""
    length = len(execute(record)[0])
    starts = [((*record, n), p) for n, p in noises(length).items()] if record else [((), 1)]
    return [
        ((*start, bit), p * q)
        for start, p in starts
        for bit, q, _ in options(hidden_markov, execute(start)[0])
    ]


def _sweep(retained, skip_moves_in_scores):
    """The law of the next record."""
    pairs = {(retained[:1], free): p for free, p in _extensions(())}
    for size in 1, 3:
        ancestors = Counter()
        for pair, p in pairs.items():
            weights = list(map(weight, pair))
            until = size if skip_moves_in_scores else 5
            scores = [
                w * execute(past + retained[size:], until)[1] / execute(past)[1]
                for past, w in zip(pair, weights, strict=True)
            ]
            for (a, i), (b, j) in itertools.product(_shares(pair, scores), _shares(pair, weights)):
                ancestors[a + retained[size : size + 2], b] += p * i * j
        pairs = {(a, c): p * q for (a, b), p in ancestors.items() for c, q in _extensions(b)}
    law = Counter()
    for pair, p in pairs.items():
        for record, share in _shares(pair, list(map(weight, pair))):
            law[record] += p * share
    return [law[record] for record in RECORDS]


@functools.cache
def kernel(skip_moves_in_scores=False):
    return np.array([_sweep(record, skip_moves_in_scores) for record in RECORDS])


def runs_of_records():
    """A row for each record, with a one at its run; runs are in lexical order."""
    runs = list(itertools.product(BITS, repeat=3))
    return np.array([[int(execute(record)[0] == run) for run in runs] for record in RECORDS])


def _moves(run):
    """The law of a run after its move."""
    law = Counter()
    for noise, p in noises(len(run)).items():
        law[moved(run, noise)] += p
    return law


def _histories(run):
    """The law of what a run was as it entered each barrier, by moves made backwards."""
    if len(run) == 1:
        return [((run,), 1)]
    before = _moves(run[:-1]).items()
    return [((*rest, run), p * q) for past, p in before for rest, q in _histories(past)]


def _next_runs(history, sample_ancestors):
    """The law of the next run, if the retained one enters the barriers as in `history`."""

    def weights(pair):
        return [gamma(run) / _prior(run) for run in pair]

    pairs = {(history[0], (bit,)): F(1, 2) for bit in BITS}
    for size in 1, 2:
        later = Counter()
        for pair, p in pairs.items():
            kept = [(history[size], 1)]
            if sample_ancestors:
                ratios = [gamma(run + history[-1][size:]) / gamma(run) for run in pair]
                joined = [(*run, history[-1][size]) for run in pair]
                kept = _shares(joined, np.multiply(weights(pair), ratios))
            for (a, i), (parent, j) in itertools.product(kept, _shares(pair, weights(pair))):
                for past, q in _moves(parent).items():
                    for bit, r, _ in options(hidden_markov, past):
                        later[a, (*past, bit)] += p * i * j * q * r
        pairs = later
    law = Counter()
    for pair, p in pairs.items():
        for run, share in _shares(pair, weights(pair)):
            law[run] += p * share
    return law


def _prior(run):
    """The density of a run before its last observation."""
    return gamma(run[:-1]) * next(p for x, p, _ in options(hidden_markov, run[:-1]) if x == run[-1])


def over_runs(sample_ancestors, unwinds):
    """A kernel on the runs alone. Unless it unwinds, the retained particle is left unmoved."""
    runs = list(itertools.product(BITS, repeat=3))
    matrix = np.zeros((len(runs), len(runs)), object)
    for row, run in zip(matrix, runs, strict=True):
        for history, p in _histories(run) if unwinds else [((run[:1], run[:2], run), 1)]:
            law = _next_runs(history, sample_ancestors)
            row += [p * law[other] for other in runs]
    return matrix

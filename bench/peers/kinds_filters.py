"""Hand-written particle methods for `kinds_models.py`: each step in NumPy, and again in numba.

A step gives the next states, with particles along the last axis, and their log likelihoods.
Usage: kinds_filters.py KIND SIZE SECONDS
"""

import math
import random
import sys
from functools import partial

import numba
import numpy as np
from scipy.special import logsumexp

import kinds_data as k
from kinds_data import DF, DISPERSION, DT, LEVELS, MOTION, RADAR_SD
from pf_common import HALF_LOG_2PI
from pf_kinds_numpy import STUDENT_CONSTANT, bootstrap
from timing import emit, repeat

ROOT = np.linalg.cholesky(k.MOTION_COV)
RADAR_CONSTANT = -np.log(RADAR_SD).sum() - 3 * HALF_LOG_2PI
CUMULATIVE = k.TRANSITION.cumsum(axis=1)
SUM, PRODUCT = k.RULES.cumsum()[:2].tolist()
jit = numba.njit(fastmath=True, error_model="numpy")


def normal(z, scale):
    return -0.5 * (z / scale) ** 2 - (math.log(scale) + HALF_LOG_2PI)


def reports(y, ill):
    mean = k.REPORTED * ill + 0.1
    ways = math.lgamma(y + DISPERSION) - math.lgamma(DISPERSION) - math.lgamma(y + 1)
    ways += DISPERSION * math.log(DISPERSION)
    return ways + y * np.log(mean) - (y + DISPERSION) * np.log(mean + DISPERSION)


def tracker(start, x, y, rng):
    x = MOTION @ x + ROOT @ rng.standard_normal(x.shape)
    ground = x[0] ** 2 + x[1] ** 2
    distance = (np.sqrt(ground + x[2] ** 2) - y[0]) / RADAR_SD[0]
    bearing = (np.arctan2(x[1], x[0]) - y[1]) / RADAR_SD[1]
    elevation = (np.arctan2(x[2], np.sqrt(ground)) - y[2]) / RADAR_SD[2]
    return x, RADAR_CONSTANT - 0.5 * (distance**2 + bearing**2 + elevation**2)


def seir(start, x, y, rng):
    exposed = rng.binomial(x[0], -np.expm1(x[2] * (-k.CONTACT / start.sum())))
    ill = rng.binomial(x[1], k.ONSET)
    x += exposed * np.array([[-1], [1], [0]]) + ill * np.array([[0], [-1], [0]])
    x[2] += ill - rng.binomial(x[2], k.RECOVERY)
    return x, reports(y, ill)


def lorenz(start, x, y, rng):
    x = k.lorenz_step(x) + k.DRIFT_SD * rng.standard_normal(x.shape)
    return x, normal(x[::2] - y[:, None], k.SENSOR_SD).sum(axis=0)


def hmm(start, x, y, rng):
    ladder = (CUMULATIVE + np.arange(k.STATES)[:, None]).ravel()
    x = ladder.searchsorted(x + rng.random(len(x))) - k.STATES * x
    return x, normal(y - LEVELS, 2.0)[x]


def tails(start, x, y, rng):
    x = 0.9 * x + 0.2 * rng.standard_t(DF, len(x))
    return x, STUDENT_CONSTANT - x / 2 - (DF + 1) / 2 * np.log1p(y * y / DF * np.exp(-x))


jit_normal, jit_reports = jit(normal), jit(reports)


@jit
def jit_seir(start, x, y, rng):
    ill, rate = np.empty(x.shape[1], np.int64), k.CONTACT / start.sum()
    for p in range(len(ill)):
        exposed = rng.binomial(x[0, p], -math.expm1(-rate * x[2, p]))
        ill[p] = rng.binomial(x[1, p], k.ONSET)
        x[0, p] -= exposed
        x[1, p] += exposed - ill[p]
        x[2, p] += ill[p] - rng.binomial(x[2, p], k.RECOVERY)
    return x, jit_reports(y, ill)


@jit
def jit_lorenz(start, x, y, rng):
    d, n = x.shape
    log_likelihood, tile = np.zeros(n), 50
    here, slope, total = np.empty((d, tile)), np.empty((d, tile)), np.empty((d, tile))
    for first in range(0, n, tile):
        slope[:] = total[:] = 0
        for reach, weight in ((0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
            for i in range(d):
                row = x[i, first : first + tile]
                for p in range(len(row)):
                    here[i, p] = row[p] + reach * DT * slope[i, p]
            for i in range(d):
                ahead, behind, further = here[(i + 1) % d], here[i - 1], here[i - 2]
                for p in range(tile):
                    slope[i, p] = (ahead[p] - further[p]) * behind[p] - here[i, p] + k.FORCING
                    total[i, p] += weight * slope[i, p]
        for i in range(d):
            row = x[i, first : first + tile]
            for p in range(len(row)):
                row[p] += DT / 6 * total[i, p] + k.DRIFT_SD * rng.standard_normal()
    for i in range(len(y)):
        log_likelihood += jit_normal(x[2 * i] - y[i], k.SENSOR_SD)
    return x, log_likelihood


@jit
def jit_hmm(start, x, y, rng):
    for p in range(len(x)):
        row, u, below = CUMULATIVE[x[p]], rng.random(), 0
        for j in range(k.STATES - 1):
            below += row[j] < u
        x[p] = below
    return x, jit_normal(y - LEVELS, 2.0)[x]


STEPS = {
    "tracker": (tracker, jit(tracker)),
    "seir": (seir, jit_seir),
    "lorenz": (lorenz, jit_lorenz),
    "hmm": (hmm, jit_hmm),
    "tails": (tails, jit(tails)),
}


def run_filter(step, start, ys, particles, seed):
    x = np.repeat(np.asarray(start)[..., None], particles, axis=-1)
    return bootstrap(partial(step, start), x, ys, np.random.default_rng(seed))


def run_grammar(target, particles, seed):
    """The floor for an interpreted model: it names, scores and stores no choice."""
    rng = random.Random(seed)

    def expression(depth):
        u = rng.random() if depth < 8 else 1
        if u >= PRODUCT:
            return rng.randrange(10)
        left, right = expression(depth + 1), expression(depth + 1)
        return left + right if u < SUM else min(left * right, 1000)

    values = np.array([expression(0) for _ in range(particles)])
    return logsumexp(normal(values - target, 2)) - math.log(particles)


def measure(kind, size, seconds):
    if kind == "grammar":
        runs = {"Python": run_grammar}
    else:
        steps = zip(("NumPy", "numba"), STEPS[kind], strict=True)
        runs = {name: partial(run_filter, step) for name, step in steps}
    arguments = (*k.data(kind, size), k.PARTICLES[size])
    results = {name: repeat(partial(run, *arguments), seconds) for name, run in runs.items()}
    peer = min(results, key=lambda name: results[name][0])
    emit(peer=peer, seconds=results[peer][0], answer=results[peer][1])


def main():
    measure(sys.argv[1], sys.argv[2], float(sys.argv[3]))


if __name__ == "__main__":
    main()

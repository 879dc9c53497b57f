"""Data and measurement for five more kinds of model.

tracker     constant velocity in the plane: 4 states, the position seen with correlated noise
sir         an epidemic with binomial infections and recoveries, and Poisson counts of the infected
hmm         a hidden Markov chain with 8 states, and a table of normal means
student     an autoregression whose steps and errors are both Student t
regression  importance sampling from the prior, with 5 coefficients and 200 rows (a step is a row)
"""

import argparse
from collections.abc import Callable
from statistics import mean

import numpy as np

from pf_common import Vector
from timing import emit, repeat

KINDS = ["tracker", "sir", "hmm", "student", "regression"]
STEPS = 200

MOTION = np.kron([[1.0, 1.0], [0.0, 1.0]], np.eye(2))
MOTION_COV = 0.1 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1.0]], np.eye(2))
SENSOR_COV = np.array([[1.0, 0.3], [0.3, 1.0]])
PEOPLE, FIRST_CASES, CONTACT, RECOVERY, BACKGROUND = 10_000, 20, 0.15, 0.07, 0.1
STATES = 8
TRANSITION = 0.8 * np.eye(STATES) + 0.2 / STATES
LEVELS = np.arange(STATES, dtype=float)
DF, PERSISTENCE = 4.0, 0.9
DESIGN = 0.05 * np.random.default_rng(0).standard_normal((STEPS, 5))


def observations(kind: str) -> Vector:
    rng = np.random.default_rng(1)
    if kind == "regression":
        return DESIGN @ rng.standard_normal(DESIGN.shape[1]) + rng.standard_normal(STEPS)
    ys = []
    x, s, i, z, v = np.zeros(4), PEOPLE - FIRST_CASES, FIRST_CASES, 0, 0.0
    for _ in range(STEPS):
        if kind == "tracker":
            x = rng.multivariate_normal(MOTION @ x, MOTION_COV, method="cholesky")
            ys.append(rng.multivariate_normal(x[:2], SENSOR_COV, method="cholesky"))
        elif kind == "sir":
            new = rng.binomial(s, 1 - np.exp(-CONTACT * i / PEOPLE))
            s, i = s - new, i + new - rng.binomial(i, RECOVERY)
            ys.append(rng.poisson(0.1 * i + BACKGROUND))
        elif kind == "hmm":
            z = rng.choice(STATES, p=TRANSITION[z])
            ys.append(rng.normal(LEVELS[z]))
        else:
            v = PERSISTENCE * v + rng.standard_t(DF)
            ys.append(v + rng.standard_t(DF))
    return np.array(ys, dtype=float)


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser()
    result.add_argument("kind", choices=KINDS)
    result.add_argument("particles", type=int)
    result.add_argument("--seconds", type=float, default=1.0, help="CPU budget; 3 runs at least")
    return result


def measure(peer: str, args: argparse.Namespace, run: Callable[[int], float]) -> None:
    """Time ``run(seed)``, which returns the log evidence, once it is warm."""
    warm, estimates = repeat(run, args.seconds)
    emit(
        peer=peer,
        workload=args.kind,
        particles=args.particles,
        particle_steps_per_s=STEPS * args.particles / warm,
        log_evidence=mean(estimates),
    )

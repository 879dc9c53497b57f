"""Hand-written numba PMMH: scalar loops, fastmath, NumPy's Generator, and no state paths."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

import pmcmc_common as c
from pmcmc_common import BOYS, STEPS_A_DAY, Vector

compiled = numba.njit(fastmath=True, error_model="numpy")


@compiled
def log_likelihood(sir: bool, theta: Vector, ys: Vector, n: int, rng: np.random.Generator) -> float:
    """Up to a constant."""
    x, s = np.full(n, 1.0 if sir else -theta[0]), np.full(n, BOYS - 1.0)
    spare_x, spare_s, w, log_w = np.empty(n), np.empty(n), np.empty(n), np.zeros(n)
    mu, rho, recovery = -theta[0], math.exp(-theta[1]), -math.expm1(-theta[1] / STEPS_A_DAY)
    evidence = 0.0
    for y in ys:
        for i in range(n):
            if sir:
                for _ in range(STEPS_A_DAY):
                    risk = -math.expm1(-theta[0] * x[i] / BOYS / STEPS_A_DAY)
                    caught = rng.binomial(int(s[i]), risk)
                    s[i] -= caught
                    x[i] += caught - rng.binomial(int(x[i]), recovery)
                log_w[i] += y * math.log(x[i] + 0.1) - x[i]
            else:
                x[i] = mu + rho * (x[i] - mu) + theta[2] * rng.standard_normal()
                log_w[i] -= 0.5 * (x[i] + y * y * math.exp(-x[i]))
        top, total, squares = log_w.max(), 0.0, 0.0
        for i in range(n):
            w[i] = math.exp(log_w[i] - top)
            total += w[i]
            squares += w[i] * w[i]
        log_mean = top + math.log(total / n)
        evidence += log_mean
        if total * total >= 0.5 * n * squares:
            log_w -= log_mean
            continue
        spacing, offset, j, reached = total / n, rng.random(), 0, w[0]
        for i in range(n):
            while reached < (i + offset) * spacing and j < n - 1:
                j += 1
                reached += w[j]
            spare_x[i], spare_s[i] = x[j], s[j]
        x, spare_x, s, spare_s = spare_x, x, spare_s, s
        log_w[:] = 0
    return evidence


def prepare(method: str, workload: str, ys: Vector, n: int) -> tuple[Callable[[int], Any], int]:
    assert method == "pmmh"
    centre = np.log(list(c.MEDIANS[workload].values()))

    def chain(seed: int, iterations: int = 20_000 // n) -> list[Vector]:
        rng = np.random.default_rng(seed)
        theta, density, draws = centre, -math.inf, []
        for _ in range(iterations):
            trial = theta + c.STEP_SIZE * rng.standard_normal(len(theta))
            estimate = log_likelihood(workload == "sir", np.exp(trial), ys, n, rng)
            estimate -= 0.5 * ((trial - centre) @ (trial - centre)) / c.PRIOR_SD**2
            if math.log(rng.random()) < estimate - density:
                theta, density = trial, estimate
            draws.append(theta)
        return draws

    chain(0, 1)
    return chain, 20_000 // n


if __name__ == "__main__":
    c.main(prepare)
